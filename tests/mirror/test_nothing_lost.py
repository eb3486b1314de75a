"""Promise 6, with a mirror: clashes, deletions, kills and a session's end lose no work of either side."""

import os
import shutil
import signal

import pytest

from containment.inside.workspace.nofollow import NoFollowFolder
from containment.session.handle import Session
from containment.workspace import thinning
from containment.workspace.git import Git
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.mirror import files as mirror_files
from containment.workspace.mirror.folder import MirrorFolder
from containment.workspace.mirror.record import MARKER
from containment.workspace.state import WorkspaceState
from tests.mirror.conftest import LINES
from tests.support.box import Box
from tests.support.person import eventually


@pytest.fixture
def both_edit(person, kept):
    """Lets the agent work while the mirror is away, so that neither side sees the other's edit."""

    def both_edit(script, files):
        kept.folder.rename(away := person.root / "away")
        person.inside("s", script)
        away.rename(kept.folder)
        for path, content in files.items():
            (kept / path).unlink() if content is None else kept.write({path: content})
        return person.containment("mirror", "s").stderr

    return both_edit


@pytest.mark.slow
def test_edits_to_other_lines_merge_even_across_a_rename(person, kept, both_edit):
    said = both_edit("sed s/line.19/agent/ a.txt > z.txt; rm a.txt", {"a.txt": "mine\n" + LINES})
    assert "clash" not in said
    merged = "mine\n" + LINES.replace("line 19", "agent")
    assert person.inside("s", "cat z.txt").stdout == (kept / "z.txt").read_text() == merged
    assert "a.txt" not in kept.files()


@pytest.mark.slow
def test_every_kind_of_clash_keeps_both_sides_and_is_named(person, kept, both_edit):
    script = r"""sed -i 's/line 3$/AGENT1/' a.txt; printf '\0AGENT2' > logo.png; rm src/b.txt
        echo AGENT3 > README.md; echo AGENT4 > new; echo AGENT5 > x; mkdir y; echo AGENT6 > y/in"""
    mine = {"a.txt": LINES.replace("line 3", "MINE1"), "logo.png": "\0MINE2", "src/b.txt": "MINE3\n"}
    mine |= {"README.md": None, "new": "MINE4\n", "x/in": "MINE5\n", "y": "MINE6\n"}
    said = both_edit(script, mine)
    assert all(f"{path} " in said for path in mine), said
    everything = [f"{who}{number}" for who in ("AGENT", "MINE") for number in range(1, 7)]
    assert person.inside("s", r"grep -rhoaE '(AGENT|MINE).' * | sort").stdout.split() == everything
    assert all(word.encode() in b"".join(kept.files().values()) for word in everything)
    assert len(person.log("s", "mirror")[-1]["clashes"]) == len(mine)
    assert "logo.yours-" in person.containment("diff", "s", "--stat").stderr
    assert "conflict markers" in person.containment("merge", "s", status=125).stderr

    before = kept.files()
    kept.write({"a.txt": "resolved\n"})
    said = person.containment("mirror", "s").stderr
    assert "a.txt" not in said and "logo.png" in said
    assert kept.files() == before | {"a.txt": b"resolved\n"}


@pytest.mark.slow_variants
@pytest.mark.parametrize("how", ["rm -r ../s", "rm -r *", "rm -r many"])
def test_deleting_or_emptying_the_mirror_deletes_no_work(person, mirror, how):
    person.sh("mkdir many; for n in $(seq 40); do echo $n > many/$n; done", "--name", "s")
    mirrored = mirror()
    before = mirrored.files()
    person.call("sh", "-c", how, cwd=mirrored.folder)
    assert list(mirrored.changes().values()) == ["added"] * 40
    assert "mirror" in person.log("s", "notice")[-1]["text"]
    assert mirror().files() == before


@pytest.mark.slow
def test_deleting_a_running_sessions_mirror_deletes_no_work(person, mirror):
    box = Box(person, name="s")
    mirrored = mirror()
    shutil.rmtree(mirrored.folder)
    eventually(lambda: "is gone" in str(person.log("s", "notice")))
    box.ok("echo more > more.txt")
    assert mirrored.changes() == {"more.txt": "added"}
    assert not mirrored.folder.exists()
    mirror().write({"again.txt": "again\n"})
    eventually(lambda: box.sh("cat again.txt").text == "again")


@pytest.mark.slow
def test_another_folder_in_the_mirrors_place_is_neither_read_nor_written(person, kept):
    kept.folder.rename(away := person.root / "away")
    kept.write({"a.txt": "another project\n"})
    person.inside("s", "echo more > more.txt")
    assert kept.changes() == {"work.txt": "added", "more.txt": "added"}
    assert MARKER in person.containment("mirror", "s", status=125).stderr
    assert kept.files() == {"a.txt": b"another project\n"}

    shutil.rmtree(kept.folder)
    away.rename(kept.folder)
    kept.write({MARKER: "", "mine.txt": "mine\n"})
    assert "mine.txt" in kept.changes() and "more.txt" in kept.files()


@pytest.mark.slow
def test_discarding_and_pruning_keep_edits_that_have_not_come_back(person, mirror):
    person.sh("true", "--name", "s")
    mirrored = mirror()
    mirrored.write({"a.txt": "mine\n"})
    assert "unmerged work" in person.containment("discard", "s", "--now", status=125).stderr
    assert str(mirrored.folder) in person.containment("discard", "s", "--now", "--yes").stderr
    assert (mirrored / "a.txt").read_text() == "mine\n"

    person.sh("true", "--name", "s")
    second = mirror()
    second.write({"a.txt": "second\n"})
    person.age("s", 30)
    person.containment("prune")
    assert person.states() == {"s": "kept"}
    person.containment("discard", "s", "--yes")
    person.age("s", 30)
    person.containment("prune")
    assert person.states() == {}
    assert [(it / "a.txt").read_text() for it in (mirrored, second)] == ["mine\n", "second\n"]


def test_a_mirror_with_nothing_of_the_persons_goes_with_its_session(person, kept):
    person.containment("discard", "s", "--now", "--yes")
    assert not kept.folder.exists()


KILLER = """
import os
real, left = os.fsync, [int(os.environ["KILL_AT"])]
def fsync(descriptor):
    left[0] -= 1
    real(descriptor) if left[0] else os.kill(os.getpid(), 9)
os.fsync = fsync
"""


@pytest.mark.slow
def test_a_kill_before_any_write_of_an_update_loses_nothing_and_invents_no_edit(as_person, kept):
    person = as_person
    person.write({"site/sitecustomize.py": KILLER}, under=person.root)
    path = f"{person.environment['PYTHONPATH']}:{person.root}/site"
    for step in range(1, 100):
        kept.write({"mine.txt": f"{step}\n"})
        person.commit({"one": f"{step}\n", "two": f"{step}\n"})
        env = {"PYTHONPATH": path, "KILL_AT": str(step)}
        status = person.containment("sync", "s", env=env, status=None).returncode
        Session("s").checkpoint()
        assert not Session("s").mirror_notices()
        assert (kept / "one").exists() == (kept / "two").exists()
        if not status:
            break
        assert status == -signal.SIGKILL
    assert 8 < step < 99
    assert kept.changes() == {"work.txt": "added", "mine.txt": "added"}
    assert {kept.files()[name] for name in ("mine.txt", "one", "two")} == {b"%d\n" % step}
    assert [it["paths"] for it in person.log("s", "mirror")[1:] if it["paths"] != ["mine.txt"]] == []


def test_edits_come_back_after_the_supervisor_was_killed(person, mirror):
    box = Box(person, name="s")
    mirrored = mirror()
    os.kill(box.supervisor(), signal.SIGSTOP)
    box.ok("sed -i s/line.19/agent/ a.txt")
    mirrored.replace("a.txt", "line 0", "mine")
    os.kill(box.supervisor(), signal.SIGKILL)
    box.finish()
    assert mirrored.changes() == {"a.txt": "modified"}
    assert (mirrored / "a.txt").read_text() == LINES.replace("line 0", "mine").replace("line 19", "agent")


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_save_just_as_the_file_is_replaced_is_not_overwritten(as_person, kept, monkeypatch, can_swap):
    as_person.commit({"a.txt": LINES.replace("line 19", "newer")})
    write_draft = mirror_files._write_draft

    def save_meanwhile(*arguments):
        write_draft(*arguments)
        kept.replace("a.txt", "line 0", "mine")

    monkeypatch.setattr(mirror_files, "_write_draft", save_meanwhile)
    if not can_swap:
        monkeypatch.setattr(mirror_files, "_rename_draft", lambda *_: False)
    Session("s").sync()
    assert (kept / "a.txt").read_text() == LINES.replace("line 0", "mine")
    Session("s").checkpoint()
    assert (kept / "a.txt").read_text() == LINES.replace("line 0", "mine").replace("line 19", "newer")


def test_a_save_just_as_the_file_is_deleted_is_kept(tmp_path):
    def save_meanwhile(content):
        if content == b"old":
            (tmp_path / "a").write_text("mine")
        return content == b"old"

    (tmp_path / "a").write_text("old")
    with NoFollowFolder(str(tmp_path)).folder("") as folder:
        assert not mirror_files.remove(folder, "a", save_meanwhile)
    assert (tmp_path / "a").read_text() == "mine"


def test_a_save_that_is_half_done_is_waited_for(as_person, kept, monkeypatch):
    scan = MirrorFolder.scan

    def finish_the_save(*arguments, **options):
        found = scan(*arguments, **options)
        kept.write({"a.txt": "saved\n"})
        return found

    (kept / "a.txt").rename(kept / "a.txt~")
    monkeypatch.setattr(MirrorFolder, "scan", finish_the_save)
    assert {it["path"]: it["status"] for it in Session("s").changes()}["a.txt"] == "modified"


@pytest.mark.slow
def test_thinning_keeps_what_the_mirrors_edits_are_merged_against(person, mirror):
    box = Box(person, name="s")
    rewrite = "(seq 9; head -c 400000 /dev/urandom | base64) > ~/t; mv ~/t data"
    box.ok(rewrite)
    mirrored = mirror()
    mirrored.folder.rename(away := person.root / "away")
    for _ in range(8):
        box.ok(rewrite)
        box.host("checkpoints")
    assert len(person.json("checkpoints", "s")) < 10
    (away / "data").write_text("mine\n" + (away / "data").read_text())
    away.rename(mirrored.folder)
    assert "clash" not in box.host("mirror").stderr
    assert box.ok("head -2 data") == "mine\n1"


@pytest.mark.slow
def test_thinning_drops_only_saves_that_the_person_replaced(as_person, kept, monkeypatch):
    def save(*texts):
        for text in texts:
            kept.write({"work.txt": text})
            Session("s").checkpoint()

    monkeypatch.setattr(thinning, "_SMALLEST_BUDGET", 0)
    save("draft 1", "draft 2", "mine")
    as_person.inside("s", "printf agent > work.txt")
    kept.write({"other.txt": "thins while the agent's version is the last\n"})
    Session("s").checkpoint()
    save("draft 3", "draft 4", "last")
    layout = WorkspaceLayout(Session("s").folder.workspace)
    git, checkpoints = Git.isolated(layout.store), WorkspaceState.load(layout).checkpoints[1:]
    versions = [git.text("show", f"{it.tree}:work.txt") for it in checkpoints]
    assert list(dict.fromkeys(versions)) == ["work", "mine", "agent", "last"]
