"""A mirror follows the session, and the person's edits come back, whether or not it runs."""

import contextlib
import json
import os
import shutil

import pytest

from tests.support.box import Box
from tests.support.person import eventually
from tests.support.terminal import ESCAPE, YES, Terminal


def text_of(path):
    with contextlib.suppress(FileNotFoundError):
        return path.read_text()
    return ""


@pytest.mark.slow
@pytest.mark.both_users
def test_a_running_session_and_its_mirror_follow_each_other_also_after_a_resume(person, mirror):
    box = Box(person, name="s")
    mirrored = mirror()
    box.ok("mkdir -p new/deep; echo made > new/deep/c.txt; rm -r src")
    eventually(lambda: text_of(mirrored / "new/deep/c.txt") == "made\n" and not (mirrored / "src").exists())
    mirrored.write({"new/deep/c.txt": "mine\n", "more/d.txt": "d\n"})
    eventually(lambda: box.sh("cat new/deep/c.txt more/d.txt").text == "mine\nd")
    (mirrored / "more/d.txt").unlink()
    eventually(lambda: box.sh("test -e more").status)
    box.ok("echo last > last.txt")
    box.finish()
    assert text_of(mirrored / "last.txt") == "last\n"

    mirrored.write({"last.txt": "while it was stopped\n"})
    resumed = person.start("exec", "s", "--", "sh", "-c", "cat last.txt; until cat go; do sleep 0.1; done")
    assert resumed.stdout.readline() == "while it was stopped\n"
    mirrored.write({"go": "again\n"})
    assert resumed.stdout.readline() == "again\n"
    assert resumed.wait() == 0
    events = person.log("s", "mirror")
    assert (events[0]["action"], events[0]["folder"]) == ("start", str(mirrored.folder))
    assert events[-1]["paths"] == ["go"]


@pytest.mark.slow
def test_every_kind_of_edit_lands_and_an_editors_own_files_do_not(person, mirror):
    person.sh("echo 'echo x' | tee run.sh > old.sh; chmod +x run.sh old.sh", "--name", "s")
    mirrored = mirror()
    person.call(
        "vim", "-Nnesu", "NONE", "+set backup bkc=no backupskip=", "+1s/line/vim/|wq", mirrored / "a.txt"
    )
    mirrored.write({"draft": "echo y\n", "new/n.txt": "n\n"})
    (mirrored / "draft").rename(mirrored / "run.sh")
    (mirrored / "old.sh").rename(mirrored / "moved.sh")
    (mirrored / "src/b.txt").unlink()
    mirrored.write(dict.fromkeys([".a.txt.swp", "#a.txt#", "4913", ".idea/a.xml", "x.log", "out/x"], "x"))
    (mirrored / ".#a.txt").symlink_to("me@host.1")
    assert (mirrored / "a.txt~").exists()

    said = person.containment("mirror", "s").stderr
    assert "session:\n  out, x.log (ignored by git)\ncontainment:" in said
    person.containment("merge", "s", "--yes")
    landed = [".gitignore", "README.md", "a.txt", "logo.png", "moved.sh", "new/n.txt", "run.sh"]
    assert person.git("ls-files").split() == landed
    assert (person.repository / "a.txt").read_text().startswith("vim 0\nline 1\n")
    assert person.call("sh", "-c", "./run.sh; ./moved.sh").stdout == "y\nx\n"
    assert person.states() == {"s": "merged"}

    mirrored.write({"later.txt": "a second round\n"})
    assert mirrored.changes() == {"later.txt": "added"}
    assert person.states() == {"s": "kept"}


@pytest.mark.slow
def test_secrets_links_and_tool_settings_stay_in_the_mirror_and_are_named(person, kept):
    (person.home / "private").write_text("not for the agent")
    kept.write({".env": "KEY=1", "id_rsa": "key", "Makefile": "all:", "plain.txt": "plain"})
    (kept / "link").symlink_to(person.home / "private")
    shutil.move(kept / "src", person.home / "moved")
    (kept / "src").symlink_to(person.home / "moved")
    os.mkfifo(kept / "pipe")
    said = person.containment("mirror", "s").stderr.partition("Only in")[2]
    assert all(name in said for name in (".env", "id_rsa", "Makefile", "link", "src"))
    assert kept.changes() == {"work.txt": "added", "plain.txt": "added"}

    person.inside("s", "echo agent | tee src/b.txt src/c.txt link")
    assert (kept / "src").is_symlink() and os.listdir(person.home / "moved") == ["b.txt"]
    assert text_of(person.home / "moved/b.txt") == "b\n"
    assert text_of(person.home / "private") == "not for the agent"


@pytest.mark.slow
def test_the_agent_cannot_draw_in_the_persons_files_by_changing_what_is_ignored(person, kept):
    person.write({".config/git/ignore": "*.private\n"}, under=person.home)
    person.inside("s", "rm .gitignore")
    person.write({".git/info/exclude": "notes\n"})
    kept.write({"mine.log": "x", "out/deep/x": "x", "a.private": "x", "notes": "x", "plain.swf": "x"})
    assert kept.changes() == {"work.txt": "added", ".gitignore": "deleted", "plain.swf": "added"}

    person.repository.rename(person.home / "moved")
    kept.write({"a.txt": "known\n"})
    said = person.containment("mirror", "s", cwd=person.home).stderr
    assert "cannot say" in said and "mine.log" in said and "a.txt" not in said


@pytest.mark.slow
def test_a_blank_that_the_agent_left_does_not_draw_in_a_secret(person, mirror):
    person.commit({".gitattributes": "vault.txt filter=git-crypt\n", "vault.txt": "encrypted\n"})
    person.git("config", "filter.git-crypt.clean", "cat")
    private = ["prod.env", "deploy.key", "local.log", "vault.txt"]
    person.containment("config", "add", "--here", "reveal", "shown.env")
    person.sh(f"touch {' '.join(private)} shown.env plain; git add -f local.log", "--name", "s")
    mirrored = mirror()
    assert set(private) < mirrored.files().keys()
    mirrored.write(dict.fromkeys([*private, "shown.env", "plain"], "PRIVATE KEY-----"))
    said = person.containment("mirror", "s").stderr.partition("Only in")[2]
    assert all(name in said for name in private)
    assert person.inside("s", "grep -rl PRIVATE *; rm prod.env").stdout.split() == ["plain", "shown.env"]
    person.containment("mirror", "s", "--stop")
    assert mirrored.files() == dict.fromkeys(private, b"PRIVATE KEY-----")


def test_a_carried_file_is_not_replaced_from_the_mirror(person, mirror):
    person.write({"local.log": "carried\n"})
    person.containment("config", "add", "--here", "carry", "local.log")
    person.sh("rm .gitignore", "--name", "s")
    (person.repository / ".gitignore").unlink()
    mirror().write({"local.log": "mine\n"})
    assert "local.log (ignored by git)" in mirror().said.stderr
    assert person.inside("s", "cat local.log").stdout == "carried\n"


@pytest.mark.slow
def test_a_rollback_and_a_sync_reach_the_mirror_and_an_edit_can_be_rolled_back(person, kept):
    before = person.json("checkpoints", "s")[-1]["id"]
    kept.write({"work.txt": "mine\n"})
    undo = person.containment("rollback", "s", before).stdout.split()[-1]
    assert text_of(kept / "work.txt") == "work\n"
    person.containment("rollback", "s", undo)
    person.commit({"newer.txt": "newer\n"})
    person.containment("sync", "s")
    assert (text_of(kept / "work.txt"), text_of(kept / "newer.txt")) == ("mine\n", "newer\n")


@pytest.mark.slow
def test_a_file_may_become_a_folder_and_back_on_either_side(person, kept):
    person.inside("s", "rm -r a.txt src; mkdir a.txt; echo in > a.txt/in; echo file > src")
    assert (text_of(kept / "a.txt/in"), text_of(kept / "src")) == ("in\n", "file\n")
    shutil.rmtree(kept / "a.txt")
    (kept / "src").unlink()
    kept.write({"a.txt": "file again\n", "src/in": "folder again\n"})
    assert person.inside("s", "cat a.txt src/in").stdout == "file again\nfolder again\n"


def test_large_files_and_odd_names_go_both_ways(person, mirror):
    person.sh(r"""head -c 3000000 /dev/urandom > big; echo x > "$(printf -- '-a\n\377 *')" """, "--name", "s")
    mirrored, odd = mirror(), os.fsdecode(b"-a\n\xff *")
    assert len(mirrored.files()["big"]) == 3_000_000
    mirrored.write({"big": b"\0" * 2_000_000, odd: "y\n", ":(top)é": "z\n"})
    assert person.inside("s", "wc -c < big; cat ./-a* :*").stdout == "2000000\ny\nz\n"


@pytest.mark.slow
def test_where_a_mirror_may_go(person, mirror):
    person.sh("echo s > s", "--name", "s")
    person.sh("echo t > t", "--name", "t")
    person.write({"full/file": ""}, under=person.home)
    (person.home / "link").symlink_to(person.repository)
    other = person.containment("mirror", "t").stdout.strip()
    for folder, why in {
        "copy": "inside the project",
        person.home / "link/copy": "inside the project",
        person.home / "full": "not empty",
        person.home / "full/file": "not a folder",
        person.home / "full/file/below": "cannot be made",
        person.state / "sessions/s/home/copy": "own files",
        person.home / "bin/copy": "could be run",
        person.home / ".vim/plugin": "could be run",
        person.home / "two\nlines": "cannot be printed",
        other: "not empty",
        f"{other}/copy": "own files",
        "": "is empty",
    }.items():
        assert why in person.containment("mirror", "s", folder, status=125).stderr
    assert "no mirror" in person.containment("mirror", "s", "--stop").stdout

    assert mirror("../a [copy]").folder == mirror().folder == person.home / "a [copy]"
    assert "already has a mirror" in person.containment("mirror", "s", "../second", status=125).stderr
    assert "s" in mirror().files() and "t" not in mirror().files()


@pytest.mark.slow
def test_a_mirror_and_a_folder_that_a_sandbox_writes_never_overlap(person, mirror):
    mounted, granted, read = (person.home / name for name in ("mounted", "granted", "read"))
    for folder in (mounted, granted, read):
        folder.mkdir()
    person.sh("echo s > s", "--name", "s", f"--mount={mounted}:rw", f"--mount={read}")
    box = Box(person, name="t")
    person.containment("grant", "t", "path", f"{granted}:rw", "--yes")
    assert "s may write" in person.containment("mirror", "t", mounted / "copy", status=125).stderr
    assert "t may write" in person.containment("mirror", "s", granted, status=125).stderr

    mirror(read / "copy")
    assert "mirror s --stop" in person.sh("true", f"--mount={read}:rw", status=125).stderr
    refused = person.containment("grant", "t", "path", f"{read}/copy/src:rw", "--yes", status=125)
    assert "mirror s --stop" in refused.stderr
    person.containment("mirror", "s", "--stop")
    person.containment("grant", "t", "path", f"{read}:rw", "--yes")
    box.finish()


@pytest.mark.slow
def test_stopping_takes_the_last_edits_and_leaves_only_what_the_session_lacks(person, kept, mirror):
    kept.write({"last.txt": "last\n", "notes.log": "ignored\n"})
    assert "stays" in person.containment("mirror", "s", "--stop").stderr
    assert os.listdir(kept.folder) == ["notes.log"]
    assert kept.changes() == {"work.txt": "added", "last.txt": "added"}
    second = mirror()
    assert second.folder != kept.folder and "last.txt" in second.files()
    person.containment("mirror", "s", "--stop")
    assert not second.folder.exists()


@pytest.mark.slow_variants
@pytest.mark.parametrize("damage", ["{", {"base": 7}, {"base": "f" * 40}, {"format": 99}])
def test_a_damaged_record_blocks_nothing_and_deletes_nothing(person, kept, mirror, damage):
    record = person.state / "sessions/s/mirror.json"
    record.write_text(damage if damage == "{" else json.dumps(json.loads(record.read_text()) | damage))
    kept.write({"mine.txt": "mine\n"})
    assert kept.changes() == {"work.txt": "added"}
    person.containment("mirror", "s", "--stop")
    assert "work.txt" in mirror().files()
    assert text_of(kept / "mine.txt") == "mine\n"


@pytest.mark.slow
def test_the_reviews_key_makes_a_mirror_whose_edits_the_review_offers(person):
    person.sh("echo work > work.txt; echo x > '.[b]odd'", "--name", "s")
    folder = person.home / ".local/share/containment/mirrors/s"
    with Terminal(person, "review") as terminal:
        terminal.wait_for("checkpoint c", "@@")
        terminal.type("o")
        terminal.wait_for("Open this folder", ".[b]odd (settings", "containment exec s")
        terminal.type(ESCAPE)
        terminal.wait_for("mirrored")
        (folder / "mine.txt").write_text("mine\n")
        terminal.wait_for("newer work")
        terminal.type("r")
        terminal.wait_for("mine.txt", "3 files")
        terminal.type("o")
        terminal.wait_for("end it")
        terminal.type(YES)
        eventually(lambda: not folder.exists())
