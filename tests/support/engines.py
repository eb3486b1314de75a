"""Real container engines, each in network, mount and pid namespaces of its own, with its own files."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import docker

from tests.support.box import processes_with
from tests.support.person import TOOLS, eventually

ORDINARY = 4343  # a uid that exists only in the passwd file that rootless Podman is shown
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_PRIVATE = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_MOUNTS = f"""
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs "$0/outer/a mount"
    install -o {ORDINARY} /dev/null "$0/outer/a mount/own"
"""
_DOCKER = """
    exec tini -- sh -c 'dockerd --config-file "$0/daemon.json"; [ $? = 137 ] && exec sleep 600' "$0"
"""
_PODMAN = f"""
    for name in passwd group subuid subgid; do mount --bind "$0/$name" "/etc/$name"; done
    export HOME="$0/home" XDG_RUNTIME_DIR="$0/run" TMPDIR="$0/run"
    export CONTAINERS_REGISTRIES_CONF="$0/registries.conf"
    exec tini -- setpriv --reuid {ORDINARY} --regid {ORDINARY} --clear-groups \
        podman --runtime runc --cgroup-manager cgroupfs --events-backend file \
        system service -t 0 "unix://$0/run/api.sock"
"""


class Engine:
    variable = "DOCKER_HOST"
    script = _DOCKER
    runsc = "/usr/bin/runsc"

    def __init__(self):
        assert os.getuid() == 0, "the engines' tests need root"
        self.folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))  # short, for the sockets in it
        self.folder.chmod(0o755)
        (self.folder / "run").mkdir()
        self.nested = self.folder / "outer/a mount"
        self.nested.mkdir(parents=True)
        self.socket = self.folder / "run/api.sock"
        self.address = f"unix://{self.socket}"
        self.api = docker.APIClient(self.address, version="1.41", timeout=120)
        self.configure()
        self.start()

    def configure(self):
        settings = {
            "hosts": [self.address],
            "group": str(ORDINARY),
            "data-root": str(self.folder / "data"),
            "deprecated-key-path": str(self.folder / "key.json"),
            "cgroup-parent": self.folder.name,  # relative, so beneath the tests' own cgroup
            "bridge": "none",
            **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
            "runtimes": {
                "runsc": {"path": self.runsc, "runtimeArgs": ["--network=none"]},
                "other": {"path": "/usr/sbin/runc"},
            },
        }
        (self.folder / "daemon.json").write_text(json.dumps(settings))

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                [
                    "setpriv",
                    "--pdeathsig",
                    "KILL",
                    *_PRIVATE,
                    "sh",
                    "-ec",
                    _MOUNTS + self.script,
                    self.folder,
                ],
                env={"PATH": _PATH},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(OSError):
            return self.api.ping()

    def start_in_network(self, *command):
        """Start a server on the loopback that the engine sees. Its output is a pipe."""
        enter = (
            "nsenter",
            f"--net=/proc/{self._process.pid}/ns/net",
            "sh",
            "-ec",
            'ip link set lo up; exec "$@"',
        )
        return subprocess.Popen(
            [*enter, "sh", *command], env={"PATH": _PATH}, stdout=subprocess.PIPE, text=True
        )

    def kill_daemon(self):
        """Its containers live on."""
        (daemon,) = processes_with(str(self.folder / "daemon.json"))
        os.kill(daemon, signal.SIGKILL)

    def stop(self):
        """As in a crash: the namespace's first process takes every other with it."""
        if self._process.poll() is not None:
            return
        pid = self._process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)
        self._process.wait()

    def close(self):
        self.api.close()
        self.stop()
        shutil.rmtree(self.folder)
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            for top in Path("/sys/fs/cgroup").glob(
                f"*{line.split(':', 2)[2].rstrip('/')}/{self.folder.name}"
            ):
                for group, _, _ in os.walk(top, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(group)

    def containers(self):
        try:
            listed = self.api.containers(all=True)
        except docker.errors.APIError as error:
            # Podman 4.3 fails the whole list if a container's process ends while its cgroup is being read.
            if "/cgroup: no such process" not in str(error.explanation):
                raise
            listed = self.api.containers(all=True)
        return [each["Names"][0].lstrip("/") for each in listed]


class NewerGvisor(Engine):
    """With Debian 13's runsc, which catches system calls in another way and outlives a kill for memory."""

    runsc = str(TOOLS / "runsc/usr/bin/runsc")


class RootlessPodman(Engine):
    variable = "CONTAINER_HOST"
    script = _PODMAN

    def configure(self):
        (self.folder / "home").mkdir()
        for name in ("home", "run"):
            os.chown(self.folder / name, ORDINARY, ORDINARY)
        (self.folder / "registries.conf").write_text(
            '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n'
        )
        (self.folder / "passwd").write_text(
            f"root:x:0:0::/root:/bin/sh\nperson:x:{ORDINARY}:{ORDINARY}::{self.folder}/home:/bin/sh\n"
        )
        (self.folder / "group").write_text(f"root:x:0:\nperson:x:{ORDINARY}:\n")
        for name in ("subuid", "subgid"):
            (self.folder / name).write_text("person:700000:65536\n")


KINDS = {"docker": Engine, "podman": RootlessPodman, "gvisor": Engine, "gvisor-2024": NewerGvisor}
_RUNNING = object()


def engine_for(backend, request):
    """One of each kind for the whole run."""
    running, kind = request.config.stash.setdefault(_RUNNING, {}), KINDS[backend]
    if kind not in running:
        running[kind] = kind()
        request.config.add_cleanup(running[kind].close)
    eventually(lambda: not running[kind].containers())  # the last test's session may still be saving its work
    return running[kind]


@contextlib.contextmanager
def as_ordinary_user(folder):
    """This process and all that it starts, with `folder` as their own. Only this process can turn back."""
    subprocess.run(["chown", "-hR", f"{ORDINARY}:{ORDINARY}", folder], check=True)
    for parent in folder.parents:
        if not (mode := parent.stat().st_mode) & 0o001:
            assert parent.is_relative_to(tempfile.gettempdir()), f"an ordinary user cannot enter {parent}"
            parent.chmod(mode | 0o001)
    groups = os.getgroups()
    os.setgroups([])
    os.setresgid(ORDINARY, ORDINARY, 0)
    os.setresuid(ORDINARY, ORDINARY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups(groups)


def give_engine(person, request, backend, engine=None):
    """Make the person an ordinary user who has this backend's engine, for the rest of the test."""
    person.engine = engine or engine_for(backend, request)
    person.environment[person.engine.variable] = person.engine.address
    person.flags = ["--backend", backend.partition("-")[0]]
    person.as_user = contextlib.ExitStack()
    request.addfinalizer(person.as_user.close)
    person.as_user.enter_context(as_ordinary_user(person.root))
