"""Folders of files join a running sandbox and leave it, on every backend that can take a package."""

import asyncio
import errno
import os
import sys
from pathlib import Path

import pytest

from containment.errors import ContainmentError
from containment.host import system
from containment.host.library_links import link_libraries
from containment.policy.plan import Access, Mount, Plan
from containment.policy.policy import Policy
from containment.sandbox.choice import backend_named
from containment.sandbox.containers.python_guard import way_into_python
from containment.sandbox.containers.roots import root_for
from containment.sandbox.layers import MAX_LAYERS
from containment.sandbox.namespaces import Namespaces
from tests.conformance.conftest import CASES
from tests.containers import images
from tests.packages.layered import Layered, compiled, make_layer

WAIT = '#include <unistd.h>\n#include <stdio.h>\nint main() { puts("up"); fflush(stdout); return pause(); }'

# Once loaded, it tells of any process that has a capability.
TELLTALE = """
    #include <fcntl.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    __attribute__((constructor)) static void tell() {
        unsigned header[2] = {0x20080522}, sets[6] = {0};
        syscall(SYS_capget, header, sets);
        close(creat(sets[0] ? "/tmp/ran-privileged" : "/tmp/ran", 0666));
    }
"""


def on(*names):
    marks = {True: pytest.mark.heavy, False: pytest.mark.both_users}
    cases = [pytest.param(it, id=it.name, marks=marks[it.heavy]) for it in CASES if it.name in names]
    return pytest.mark.parametrize("start", cases, indirect=True)


@pytest.fixture
def start(as_person, request, monkeypatch):
    """Starts a sandbox on the backend of the test's parameter, or on bubblewrap."""
    case = getattr(request, "param", None)
    if case:
        case.prepare(as_person, request)
    for name, value in as_person.environment.items():
        monkeypatch.setenv(name, value)
    started = []

    def start(**options):
        folder = as_person.root / f"box{len(started)}"
        started.append(Layered(folder, case.backend if case else "bwrap", **options))
        return started[-1]

    yield start
    for box in started:
        box.close()


def says(word):
    return f"#!/bin/sh\necho {word}\n"


def in_background(box, name, command):
    """Start a command that prints a line once it is under way."""
    box.ok(f"mkfifo /tmp/{name}; ({command}) >/tmp/{name} & {name}=$!; read -r up </tmp/{name}")


def is_alive(box, name):
    return box.sh(f"grep -q '^State:.[RSDT]' /proc/${name}/status").status == 0


@on("bwrap", "docker", "podman", "gvisor", "gvisor-2024", "vm")
def test_layers_come_and_go_under_a_running_shell(start, tmp_path):
    project = make_layer(tmp_path / "project", {"own": "own"})
    library = compiled("int answer() { return 42; }", "-shared", "-Wl,-soname,libanswer.so.1")
    first = make_layer(
        tmp_path / "the first",
        {
            "usr/lib/libanswer.so.1": library,
            "usr/bin/hello-1": "#!/bin/sh\ncat /usr/share/hello/a /etc/hello/b /opt/hello/c\n",
            "usr/bin/hello": Path("/etc/alternatives/hello"),
            "etc/alternatives/hello": Path("/usr/bin/hello-1"),
            "usr/share/hello/a": "a",
            "etc/hello/b": "b",
            "opt/hello/c": "c",
            **dict.fromkeys(("usr/bin/cat", "etc/hosts"), says("the layer's")),
            "opt/project/planted": "",
            "usr/bin/wait-here": compiled(WAIT),
            "usr/bin/wait-script": "#!/usr/bin/python3\nimport time\nprint(flush=True)\ntime.sleep(900)\n",
        },
    )
    asks = compiled(
        "int answer(); int main() { return answer(); }", "-x", "none", first / "usr/lib/libanswer.so.1"
    )
    second = make_layer(tmp_path / "second", {"usr/bin/ask": asks, "usr/bin/wait-too": compiled(WAIT)})
    box = start(mounts=[Mount(project, Path("/opt/project"), Access.WRITE)])
    before = box.ok("echo /usr/bin/* /etc/* /etc/alternatives/* /opt/*; cat /etc/hosts")
    box.fails("hello")

    box.show(first)
    assert box.ok("hello") == "abc"
    assert "localhost" in box.ok("cat /etc/hosts")
    assert box.ok("awk 'BEGIN { print 1 }'") == "1"  # through the system's own alternatives
    copy = "/grants/.packages/1/etc/hello/b"  # on gvisor and vm, a hard link to the cache's file
    for path in ("/usr/bin/hello-1", "/usr/bin/new", "/etc/hello/b", "/etc/new", "/opt/new", copy):
        box.fails(f"(echo >>{path})")
    assert box.ok("cd /opt/project; echo made >made; echo *; cd /work") == "made own"
    assert (project / "made").exists()
    in_background(box, "runs", "exec wait-here")
    in_background(box, "script", "exec wait-script")
    in_background(box, "maps", "LD_PRELOAD=libanswer.so.1 exec sh -c 'echo; exec sleep 900'")
    in_background(box, "holds", "exec 3</etc/hello/b; echo; exec sleep 900")
    in_background(box, "stands", "cd /usr/share/hello; echo; exec sleep 900")
    in_background(box, "bystander", "echo; exec sleep 900")

    box.show(first, second)
    assert box.sh("ask").status == 42
    in_background(box, "other", "exec wait-too")
    box.ok("exec 4</usr/share/hello/a")  # the agent itself
    users = ("runs", "script", "maps", "holds", "stands")
    assert all(is_alive(box, name) for name in users)

    box.show(second)
    assert [name for name in (*users, "bystander", "other") if is_alive(box, name)] == ["bystander", "other"]
    assert "libanswer" in box.fails("ask")
    box.fails("/usr/bin/hello-1 || cat /etc/hello/b || cat /opt/hello/c")

    async def freeze_during_a_change():
        change = asyncio.create_task(box.sandbox.show_layers([second, first]))
        for _ in range(3):
            await asyncio.sleep(0)
        await box.sandbox.freeze()
        await change

    box.wait(freeze_during_a_change())
    box.show()
    box.show(first)
    box.wait(box.sandbox.thaw())
    assert box.ok("hello") == "abc"
    assert (is_alive(box, "other"), is_alive(box, "bystander")) == (False, True)

    box.show()
    assert box.ok("echo /usr/bin/* /etc/* /etc/alternatives/* /opt/*; cat /etc/hosts") == before
    assert box.ok("find /grants -type f") == ""
    assert "CapEff:\t0000000000000000" in box.ok("cat /proc/self/status")


@on("docker", "podman", "gvisor")
def test_a_layer_joins_an_image_and_none_of_the_hosts_files_come_with_it(start, as_person, tmp_path):
    image = images.give(as_person.engine, images.TINY)
    layer = make_layer(tmp_path / "layer", {"usr/bin/hello": says("hello"), "etc/hello": "set"})
    box = start(image=image)
    before = box.ok("echo /usr/bin/* /etc/*")
    box.show(layer)
    assert box.ok("hello; cat /etc/hello") == "hello\nset"
    assert set(box.ok("echo /usr/bin/* /etc/*").split()) == {*before.split(), "/usr/bin/hello", "/etc/hello"}
    with pytest.raises(ContainmentError, match="no /opt"):
        box.show(layer, make_layer(tmp_path / "other", {"usr/bin/other": says("other"), "opt/other": ""}))
    box.fails("other")
    box.show()
    assert box.ok("echo /usr/bin/* /etc/*") == before


@on("docker", "gvisor")
def test_no_code_of_a_layer_runs_with_the_right_to_mount(start, tmp_path):
    files = {"etc/ld.so.preload": "/usr/lib/libtell.so", "usr/lib/libtell.so": compiled(TELLTALE, "-shared")}
    layer, other = make_layer(tmp_path / "layer", files), make_layer(tmp_path / "other", {"usr/other": ""})
    box = start()
    box.show(layer)
    box.show(layer, other)
    box.ok("env true")
    box.show()
    assert box.ok("echo /tmp/ran*") == "/tmp/ran"


@on("gvisor")
def test_no_code_of_an_image_runs_as_gvisors_root(start, as_person, tmp_path):
    def start_with(name, files, *changes):
        folder = make_layer(tmp_path / name, {"libtell.so": compiled(TELLTALE, "-shared"), **files})
        return start(image=images.give_tiny_with(as_person.engine, name, folder, changes))

    layer = make_layer(tmp_path / "layer", {"usr/bin/hello": says("hello")})
    box = start_with("variable", {}, "ENV LD_PRELOAD=/libtell.so")
    box.show(layer)
    assert box.ok("hello; echo /tmp/ran*") == "hello\n/tmp/ran"
    box = start_with("preload", {"etc/ld.so.preload": Path("/tmp/later")})
    with pytest.raises(ContainmentError, match=r"has /etc/ld\.so\.preload"):
        box.show(layer)
    box.fails("hello")

    def way(files, *changes, target="/home/sandbox"):
        name = f"way{len(os.listdir(tmp_path))}"
        image = images.give_tiny_with(as_person.engine, name, make_layer(tmp_path / name, files), changes)
        plan = Plan(name, (), Path("/"), {}, (), (Mount(tmp_path, Path(target), Access.WRITE),), image=image)
        return way_into_python(engine, plan, root_for(engine, plan))

    engine = backend_named("gvisor", Policy()).engine
    assert way({"home": Path("var/home"), "var/tmp": Path("../tmp")}, "VOLUME /run") is None
    assert "has /run/containment" in way({"run/containment/host/file": ""})
    assert "/run is a link" in way({"run": Path("/tmp")})
    assert "leads /home/sandbox to /etc" in way({"home": Path("other"), "other/sandbox": Path("/etc")})
    assert "leads /tmp to /run/containment/host" in way({"tmp": Path("/run/containment/host")})
    assert "has /run/containment" in way({}, "VOLUME /run/containment/host")
    assert "agent can change" in way({}, target=system.python().parent)


@on("gvisor")
def test_gvisor_uncovers_no_file_that_is_read_only_within_a_project(start, tmp_path):
    project = make_layer(tmp_path / "project", {"fixed": ""})
    mounts = [
        Mount(project, Path("/opt/app"), Access.WRITE),
        Mount(project / "fixed", Path("/opt/app/fixed")),
    ]
    box = start(mounts=mounts)
    with pytest.raises(ContainmentError, match="/opt/app has mounts within it"):
        box.show(make_layer(tmp_path / "layer", {"usr/bin/hello": says("hello"), "opt/hello": ""}))
    box.ok("touch /opt/app/made")
    box.fails("hello || (echo >/opt/app/fixed)")


@on("bwrap", "docker")
def test_the_host_may_replace_or_delete_what_is_mounted_in_etc(start, tmp_path):
    """Every `apt install` on the host replaces /etc/ld.so.cache."""
    host = make_layer(tmp_path / "host", {"cache": "old", "new": "new"})
    (host / "folder").mkdir()
    box = start(mounts=[Mount(host / it, Path("/etc", it)) for it in ("cache", "folder")])
    (host / "new").rename(host / "cache")
    (host / "folder").rmdir()
    first, second = (make_layer(tmp_path / it, {f"etc/{it}": it}) for it in "ab")
    box.show(first, second)
    box.show(second)
    assert box.ok("cat /etc/cache /etc/b") == "oldb"
    box.fails("chmod u+w /etc/cache")


@on("bwrap", "vm")
def test_a_sandbox_starts_where_opt_is_a_link(start):
    assert start(links={Path("/opt"): "work"}).ok("readlink /opt") == "work"


@pytest.mark.both_users
def test_a_set_id_program_or_a_device_has_no_effect(start, tmp_path):
    box = start()
    box.show(make_layer(tmp_path / "layer", dict.fromkeys(("usr/a", "etc/a", "etc/fonts/a", "opt/a"), "")))
    options = box.ok("awk '/ - overlay packages / { print $6 }' /proc/self/mountinfo").split()
    assert len(options) >= 3 and all(it.startswith("ro,nosuid,nodev") for it in options)


@on("bwrap", "docker", "podman", "gvisor")
def test_a_hidden_folder_stays_hidden_and_a_project_under_usr_stays_in_place(start, tmp_path):
    project = make_layer(tmp_path / "project", {"own": ""})
    files = {"usr/share/new/file": "new", "usr/bin/hello": says("hello"), "usr/src/app/planted": ""}
    layer = make_layer(tmp_path / "layer", files)
    hidden = [Path("/usr/share/doc"), Path("/usr/src/app")]
    box = start(without=hidden, mounts=[Mount(project, hidden[1], Access.WRITE)])
    assert any(hidden[0].iterdir())
    box.show(layer)
    assert box.ok("hello; cat /usr/share/new/file; cd /usr/src/app") == "hello\nnew"
    box.fails("test -e /usr/share/doc")
    box.show()
    assert box.ok("touch made; /bin/pwd; ls") == "/usr/src/app\nmade\nown"
    box.fails("hello || test -e /usr/share/doc")


@pytest.mark.both_users
def test_what_the_host_has_mounted_under_usr_stays(person, tmp_path):
    """As in WSL. The kernel refuses such a folder as a layer of an overlay."""
    files = {"usr/share/new": "new", "usr/share/doc/new": "new", "usr/bin/hello": says("hello")}
    make_layer(tmp_path / "layer", files)
    code = f"""if True:
        from pathlib import Path
        from tests.packages.layered import Layered
        box = Layered(Path("{tmp_path}/box"), "bwrap")
        before = box.ok("ls /usr /usr/share /usr/share/doc")
        box.show(Path("{tmp_path}/layer"))
        print(box.ok("hello; cat /usr/share/new; echo /usr/share/doc/*"))
        box.fails("touch /usr/share/doc/made || touch /usr/share/made")
        box.show()
        assert box.ok("ls /usr /usr/share /usr/share/doc") == before
        box.close()
    """
    script = 'mount -t tmpfs tmpfs /usr/share/doc; touch /usr/share/doc/mounted; exec "$@"'
    said = person.call("unshare", "-rm", "sh", "-ec", script, "sh", sys.executable, "-c", code).stdout
    assert said == "hello\nnew/usr/share/doc/mounted /usr/share/doc/new\n"


@pytest.mark.slow
@pytest.mark.both_users
def test_the_most_layers_and_one_more(start, tmp_path):
    tmp_path /= "a folder, with: odd\\characters"
    names = [f"tool-{number}" for number in range(MAX_LAYERS + 1)]
    layers = [make_layer(tmp_path / it, {f"usr/bin/{it}": says(it), "etc/shared": it}) for it in names]
    box = start()
    for count in (*range(1, 30), MAX_LAYERS):
        box.show(*layers[:count])
    with pytest.raises(ContainmentError, match="Revoke one"):
        box.show(*layers)
    assert box.ok('for tool in /usr/bin/tool-*; do "$tool"; done').split() == sorted(names[:-1])
    assert box.ok("cat /etc/shared") == "tool-0"
    box.show(layers[7])
    assert box.ok("echo /usr/bin/tool-*; cat /etc/shared") == "/usr/bin/tool-7\ntool-7"


@pytest.mark.slow
def test_no_file_is_missing_while_other_layers_change(start, tmp_path):
    stays, other = (make_layer(tmp_path / it, {f"usr/share/{it}": "", f"etc/{it}": ""}) for it in "ab")
    box = start()
    box.show(stays)
    look = "test -e /usr/share/a -a -e /etc/a -a -e /etc/alternatives/awk"
    in_background(box, "looks", f"echo; while {look}; do :; done")
    for _ in range(15):
        box.show(stays, other)
        box.show(stays)
    assert is_alive(box, "looks")
    box.show()
    assert box.ok("grep -c ' /etc/alternatives ' /proc/self/mountinfo") == "1"


def test_a_revoked_file_is_not_left_to_a_process_that_holds_a_folder_above_it(start, tmp_path):
    layer = make_layer(tmp_path / "layer", {"usr/share/hello": ""})
    box = start()
    box.show(layer)
    in_background(box, "holds", "exec 3</usr/share; echo; exec sleep 900")
    box.ok("cat /proc/$holds/fd/3/hello")
    box.show()
    assert not is_alive(box, "holds")


def test_links_in_a_layer_lead_no_mount_elsewhere(start, tmp_path):
    secret = make_layer(tmp_path / "secret", {"file": "private"})
    files = {
        "usr/bin/hello": says("hello"),
        "opt": secret,
        "etc/alternatives": secret,
        "etc/fonts": Path("/work"),
    }
    box = start()
    box.ok("touch /work/file")
    box.show(make_layer(tmp_path / "layer", files))
    box.ok("hello")
    box.fails("ls /opt/file || ls /etc/alternatives/file || ls /etc/fonts/file")


def test_a_layer_that_is_missing_changes_nothing_and_another_sandbox_is_not_touched(start, tmp_path):
    layer = make_layer(tmp_path / "layer", {"usr/bin/hello": says("hello")})
    box, other = start(), start()
    box.show(layer)
    other.fails("hello")
    other.show(layer)
    with pytest.raises(ContainmentError, match="no longer in"):
        box.show(layer, tmp_path / "missing")
    box.ok("hello")
    box.show()
    other.ok("hello")
    assert not os.path.exists("/usr/bin/hello")


def test_a_library_in_a_folder_that_the_package_adds_to_the_search_is_found(start, tmp_path):
    outside = make_layer(tmp_path / "outside", {"libsecret.so.1": ""})
    library = compiled("int answer() { return 42; }", "-shared", "-Wl,-soname,libanswer.so.1")
    settings = f"# a remark\n/opt/answer/lib  # another\n/opt/link\n/../..{outside}\ninclude x\n/\0\n"
    files = {
        "opt/answer/lib/libanswer.so.1": library,
        "opt/link": outside,
        "etc/ld.so.conf.d/a.conf": settings,
    }
    layer = make_layer(tmp_path / "layer", files)
    asks = compiled("int answer(); int main() { return answer(); }", "-x", "none", layer / next(iter(files)))
    link_libraries(make_layer(layer, {"usr/bin/ask": asks}))
    assert os.listdir(layer / "usr/lib") == ["libanswer.so.1"]
    box = start()
    box.show(layer)
    assert box.sh("ask").status == 42


def test_a_layer_that_cannot_be_taken_away_ends_the_sandbox(start, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))

    layer, other = (make_layer(tmp_path / it, {f"usr/bin/{it}": says(it)}) for it in ("hello", "other"))
    box = start()
    box.show(layer)
    monkeypatch.setattr(Namespaces, "change_layers", fail)
    with pytest.raises(ContainmentError, match="memory"):
        box.show(layer, other)
    box.ok("hello")
    with pytest.raises(ContainmentError, match="memory"):
        box.show()
    assert box.wait(box.sandbox.process.wait()) == 137
