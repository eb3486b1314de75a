"""Archives are unpacked as hostile data, and their alternatives are read without running anything."""

import io
import os
import tarfile

import pytest

from containment.host.packages import unpacking
from containment.host.packages.alternatives import alternatives_in
from containment.host.packages.unpacking import LayerWriter
from tests.packages.managing import listing, refusal
from tests.support.repositories import Link, tar_of


def special(kind, mode=0o644, target=""):
    entry = tarfile.TarInfo()
    entry.type, entry.mode, entry.linkname = kind, mode, target
    return entry


@pytest.fixture
def unpack(tmp_path):
    def unpack(*archives, script=""):
        writer = LayerWriter(tmp_path / "layer")
        for files in archives:
            writer.add(io.BytesIO(tar_of(files)))
        unpack.left_out = writer.finish(alternatives_in(script))
        return listing(tmp_path / "layer")

    before = os.umask(0o077)
    yield unpack
    os.umask(before)


def test_nothing_is_written_or_linked_outside_the_layer(unpack, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("mine")
    links = {"usr/door": Link(str(outside)), "usr/gate": Link(str(outside)), "opt": Link(str(outside))}
    links |= {"usr/file": Link(f"{outside}/secret")}
    through = {"usr/door/new": "x", "usr/file": "x", "usr/gate/link": Link("x"), "opt/link": Link("x")}
    through |= {f"{outside}/absolute": "x"}
    for number, target in enumerate((f"{outside}/secret", "../outside/secret", "usr/gate/secret")):
        through[f"usr/hard{number}"] = special(tarfile.LNKTYPE, target=target)
    script = "update-alternatives --install /usr/gate/other other /usr/file 1"
    assert unpack(links, through, script=script) == {
        "usr/door/new": "x",
        "usr/file": "x",
        "usr/gate": f"-> {outside}",
        "opt/link": "-> x",
    }
    assert listing(outside) == {"secret": "mine"} and (outside / "secret").stat().st_nlink == 1
    assert "outside its own folders" in refusal(unpack, {"usr/../../outside/up": "x"})


def test_modes_are_plain_and_what_cannot_be_shown_is_named(unpack, tmp_path):
    files = {"usr/bin/su": special(tarfile.REGTYPE, 0o6750), "usr/shut": special(tarfile.DIRTYPE, 0o1000)}
    files |= {"usr/shut/file": special(tarfile.REGTYPE, 0o600), "usr/null": special(tarfile.CHRTYPE)}
    files |= {"usr/pipe": special(tarfile.FIFOTYPE), "var/lib/x/data": "x", "etc/ld.so.preload": "x"}
    unpack(files)
    modes = {path.name: path.stat().st_mode & 0o7777 for path in (tmp_path / "layer").glob("**/*")}
    assert modes == {"usr": 0o755, "bin": 0o755, "su": 0o755, "shut": 0o755, "file": 0o644}
    assert unpack.left_out == ["/etc/ld.so.preload", "/usr/null", "/usr/pipe", "/var/lib/x"]


def test_the_old_top_folders_are_folded_into_usr_with_their_links(unpack):
    files = {"bin/tool": "x", "usr/bin/tool": Link("/bin/tool"), "lib/a/so.1": "y", "lib/a/so": Link("so.1")}
    files |= {"usr/lib/a/dev": Link("../../../lib/a/so.1"), "sbin/up": Link("../usr/share/up")}
    files |= {"sbin/same": special(tarfile.LNKTYPE, target="./bin/tool")}
    assert unpack(files) == {
        "usr/bin/tool": "x",
        "usr/sbin/same": "x",
        "usr/lib/a/so.1": "y",
        "usr/lib/a/so": "-> so.1",
        "usr/lib/a/dev": "-> /usr/lib/a/so.1",
        "usr/sbin/up": "-> /usr/share/up",
    }


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_UNPACKED"])
def test_the_limits_hold_whatever_the_list_said(unpack, monkeypatch, limit):
    monkeypatch.setattr(unpacking, limit, 3)
    assert unpack({"usr/a": "x", "usr/b": "xx"})
    assert "hold more than" in refusal(unpack, dict.fromkeys(("usr/c", "usr/d", "usr/e", "usr/f"), "x"))


def test_folders_that_an_archive_does_not_list_count_too(unpack, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_FILES", 3)
    assert unpack({"usr/a/file": "x", "usr/a/nowhere": Link("")}) == {"usr/a/file": "x"}
    assert "hold more than" in refusal(unpack, {"usr/a/b/c/link": Link("x")})


def test_alternatives_become_links_to_the_best_one_that_is_there(unpack):
    script = """
        base=/usr/lib/jvm
        tools='java javac'
        for tool in $tools absent; do
            update-alternatives --quiet --install "/usr/bin/$tool" $tool ${base}/$tool 5
        done
        update-alternatives --install /usr/bin/vi vi /bin/small 10
        update-alternatives --install /usr/bin/vi vi /usr/bin/big 20 \\
            --slave /usr/bin/view view /usr/bin/big --slave /usr/share/vi.1 vi.1 /usr/share/absent.1
        update-alternatives --install /usr/bin/$unknown x /usr/bin/big 1
        # update-alternatives --install /usr/bin/remark remark /usr/bin/big 1
    """
    files = dict.fromkeys(("usr/lib/jvm/java", "usr/lib/jvm/javac", "bin/small", "usr/bin/big"), "")
    assert {path: it for path, it in unpack(files, script=script).items() if it} == {
        "usr/bin/java": "-> /usr/lib/jvm/java",
        "usr/bin/javac": "-> /usr/lib/jvm/javac",
        "usr/bin/vi": "-> /usr/bin/big",
        "usr/bin/view": "-> /usr/bin/big",
    }
