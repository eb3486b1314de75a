"""`merge --pr` with the real git, against a remote that other people use too."""

import re
import shlex

import pytest

from tests.forge.publishing import BRANCH, publish, refused
from tests.support.bench import files_in
from tests.support.box import Box
from tests.support.forge import TOKEN
from tests.support.person import GIT

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def advice(said, start):
    """The command in an error that begins with `start`."""
    return re.search(rf"{re.escape(start)}.*", said)[0]


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def pushed(person, forge):
    """The forge, after a first round that changed line 2 of list.txt."""
    person.commit({"list.txt": LINES})
    person.git("push", "-q")
    person.sh("sed -i 's/^line 2$/line two/' list.txt", "--name", "one")
    publish(person)
    return forge


@pytest.mark.slow
def test_only_that_branch_is_pushed_and_nothing_of_the_checkout_changes_or_runs(person, forge):
    marker = person.root / "ran"
    for hook in ("pre-push", "reference-transaction"):
        script(person.repository / ".git/hooks" / hook, f"touch {marker}")
    person.git("tag", "-a", "-m", "private", "v1")
    assert marker.exists()
    marker.unlink()
    for name, value in (("push.followTags", "true"), ("remote.origin.mirror", "true")):
        person.git("config", name, value)
    for url in (person.git("remote", "get-url", "origin"), forge.add_repository("second/project")):
        person.git("remote", "set-url", "--add", "--push", "origin", url)
    person.write({"README.md": "my own edit\n"})
    before = files_in(person.repository), person.git("status", "--porcelain=2", "--branch")

    box = Box(person, name="one")
    box.ok("echo 1 > a")
    said = publish(person)
    address = f"https://github.test/team/project/compare/main...{BRANCH}?expand=1&title=Add+a&body="
    assert address in said.stdout and "pre-push hook did not run" in said.stderr
    box.ok("echo 2 >> a")
    theirs = forge.push(BRANCH, {"b": "theirs\n"})
    publish(person)
    assert forge.git("rev-parse", f"{BRANCH}~") == theirs and forge.read(BRANCH, "a") == "1\n2"
    assert forge.git("for-each-ref", "--format=%(refname:short)").split() == [BRANCH, "main"]
    assert forge.read(BRANCH, "README.md") == "hello" and not marker.exists()
    assert not forge.tip(BRANCH, "second/project")
    assert before == (files_in(person.repository), person.git("status", "--porcelain=2", "--branch"))


@pytest.mark.slow
def test_a_failed_push_loses_nothing_and_is_joined_with_what_came_meanwhile(person, pushed):
    person.inside("one", "sed -i 's/^line 10$/line ten/' list.txt")
    script(
        hook := pushed.folder / "team/project.git/hooks/pre-receive", "printf 'Closed today\\033[2J'; exit 1"
    )
    said = refused(person, "-m", "Second")
    assert "Closed today" in said and "\x1b" not in said and "To finish: containment merge one --pr" in said
    hook.unlink()
    theirs = pushed.push(BRANCH, {"list.txt": pushed.read(BRANCH, "list.txt").replace("line 19", "theirs")})
    person.write({".git/info/attributes": "* merge=mine\n"})
    person.git("config", "merge.mine.driver", "false")
    person.call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := person.root / "key")
    for name, value in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "true")):
        person.git("config", name, value)
    assert "A merge commit joins" in publish(person).stderr
    assert "SSH SIGNATURE" in pushed.git("cat-file", "commit", BRANCH)
    assert all(word in pushed.read(BRANCH, "list.txt") for word in ("two", "ten", "theirs"))
    assert pushed.git("rev-parse", f"{BRANCH}^2") == theirs
    assert pushed.git("log", "-1", "--format=%s", f"{BRANCH}^") == "Second"


@pytest.mark.slow
def test_a_conflict_with_another_persons_push_is_resolved_as_the_error_says(person, pushed):
    theirs = pushed.push(BRANCH, {"list.txt": LINES.replace("line 2\n", "theirs\n")})
    person.inside("one", "sed -i 's/^line two$/ours/' list.txt")
    said = refused(person)
    assert "conflicts with this work, in list.txt" in said and refused(person).endswith(said[-200:])
    assert pushed.tip(BRANCH) == theirs
    person.git("branch", "-f", BRANCH, person.git("commit-tree", "-p", BRANCH, "-m", "Mine", f"{BRANCH}:"))
    assert "has commits of yours" in person.containment("sync", "one", "--pr", status=125).stderr
    person.call("sh", "-c", advice(said, "git switch"), status=1)
    person.commit({"list.txt": LINES.replace("line 2\n", "both\n")}, "Resolve")
    person.git("switch", "-")
    person.inside("one", "echo more >> list.txt")
    assert "2 commits of yours" in refused(person)
    publish(person, "--yes")
    assert pushed.read(BRANCH, "list.txt") == LINES.replace("line 2\n", "both\n") + "more"
    pushed.git("merge-base", "--is-ancestor", theirs, BRANCH)


@pytest.mark.slow
def test_a_sync_gives_the_agent_a_conflict_and_the_next_round_holds_only_its_answer(person, pushed):
    theirs = pushed.push(BRANCH, {"list.txt": LINES.replace("line 2\n", "theirs\n"), ".env": "KEY=1\n"})
    person.inside("one", "sed -i 's/^line two$/ours/' list.txt; echo 1 > a")
    assert "containment sync one --pr" in refused(person)
    said = person.containment("sync", "one", "--pr").stderr
    assert "Both sides changed list.txt" in said and "checkout): .env" in said
    assert "already has" in person.containment("sync", "one", "--pr").stdout
    assert (
        "ours\n=======\ntheirs\n>>>>>>> pushed" in person.inside("one", "cat list.txt; test ! -e .env").stdout
    )
    person.inside("one", "sed -i '/^<<</,/^>>>/c both' list.txt")
    assert "list.txt: changes or undoes lines that somebody else pushed" in refused(person)
    publish(person, "--yes")
    assert pushed.git("rev-parse", f"{BRANCH}~") == theirs and "\nboth\n" in pushed.read(BRANCH, "list.txt")
    assert pushed.git("show", "--format=", "--name-only", BRANCH).split() == ["a", "list.txt"]
    person.inside("one", "sed -i 's/^both$/again/' list.txt")
    publish(person)


@pytest.mark.slow
def test_a_sync_brings_earlier_pushes_too_and_a_rollback_does_not_undo_them_unasked(person, pushed):
    pushed.push(BRANCH, {"early": "1\n"})
    person.inside("one", "echo 1 > a")
    assert "containment sync one --pr" in publish(person).stderr
    before = person.json("checkpoints", "one")[-1]["id"]
    person.containment("sync", "one", "--pr")
    theirs = pushed.push(BRANCH, {"late": "2\n"})
    box = person.start("exec", "one", "--", "sh", "-c", "echo ready; read _; cat early late")
    assert box.stdout.readline() == "ready\n"
    person.containment("sync", "one", "--pr")
    assert box.communicate("\n")[0] == "1\n2\n"
    publish(person)
    assert pushed.tip(BRANCH) == theirs and person.states() == {"one": "merged"}
    person.containment("rollback", "one", before)
    said = refused(person)
    assert "early: changes or undoes" in said and "late: changes or undoes" in said


@pytest.mark.slow
def test_a_sync_leaves_out_the_targets_commits_and_is_finished_after_a_kill(person, pushed):
    main = pushed.push("main", {"upstream": ""})
    theirs = pushed.push(BRANCH, {"list.txt": pushed.read(BRANCH, "list.txt") + "\ntheirs\n"}, onto=main)
    person.containment("sync", "one", "--pr", env=person.git_that(before="kill -9 $PPID; exit"), status=-9)
    person.containment("sync", "one", "--pr")
    shown = person.inside("one", "ls; tail -2 list.txt; echo 1 > a").stdout
    assert shown == "README.md\nlist.txt\nline 20\ntheirs\n"
    publish(person)
    assert pushed.git("diff", "--name-only", theirs, BRANCH) == "a"


@pytest.mark.slow
def test_a_rebase_on_the_forge_is_followed_but_dropped_work_is_not_put_back_unasked(person, pushed):
    rebased = pushed.push(BRANCH, {"list.txt": LINES.replace("line 2\n", "line two\n"), "b": ""}, onto="main")
    person.inside("one", "echo 1 > a")
    publish(person)
    assert pushed.git("rev-parse", f"{BRANCH}~") == rebased

    dropped = pushed.push(BRANCH, {"c": ""}, onto=rebased)
    said = refused(person)
    assert "was force-pushed, and lacks work" in said and pushed.tip(BRANCH) == dropped
    person.call(*shlex.split(advice(said, "git branch")))
    publish(person)
    assert pushed.git("rev-parse", f"{BRANCH}~") == dropped and pushed.read(BRANCH, "a") == "1"


@pytest.mark.slow
@pytest.mark.parametrize("has_failed", [False, True])
def test_a_commit_that_was_taken_off_the_remote_is_not_put_back(person, pushed, has_failed):
    text = pushed.read(BRANCH, "list.txt") + "\n"
    kept = pushed.push(BRANCH, {"list.txt": text.replace("line 10", "theirs")})
    pushed.push(BRANCH, {"list.txt": text, "leak": ""})
    if not has_failed:
        publish(person)
    person.inside("one", "sed -i 's/^line 10$/ours/' list.txt")  # this fits only on the leak
    if has_failed:
        refused(person, env=person.git_that(on="no-verify", before="exit 1"))
    pushed.git("branch", "-f", BRANCH, kept)
    assert "was force-pushed" in refused(person, "--yes") and pushed.tip(BRANCH) == kept


@pytest.mark.slow
def test_what_an_unpushed_round_held_is_not_published_unseen(person, forge):
    person.sh("echo private > a; echo 1 > b", "--name", "one")
    person.containment("merge", "one", "--branch", BRANCH)
    person.inside("one", "rm a")
    said = refused(person)
    assert "an earlier round's version of a." in said
    person.call(*shlex.split(advice(said, "git branch")))
    publish(person)
    assert forge.git("log", "--format=", "--name-only", f"main..{BRANCH}") == "b"


@pytest.mark.slow
def test_work_that_reviewers_changed_before_a_squash_is_not_proposed_again_unasked(person, pushed):
    pushed.push("main", {"list.txt": LINES.replace("line 2\n", "theirs\n")}, "Squashed")
    person.git("pull", "-q", "--ff-only")
    person.inside("one", "echo 1 > a")
    assert f"repeats work from {BRANCH} in list.txt." in refused(person, "--branch", "next")
    person.containment("sync", "one")
    person.inside("one", "sed -i '/^<<</,/^>>>/c theirs' list.txt; echo more >> list.txt")
    publish(person, "--branch", "next")
    assert pushed.git("diff", "--numstat", "main", "next").split() == ["1", "0", "a", "1", "0", "list.txt"]


@pytest.mark.slow
def test_what_somebody_has_just_pushed_is_not_forced_over(person, pushed):
    theirs = pushed.push(BRANCH, {"b": ""})
    pushed.git("branch", "-f", BRANCH, f"{theirs}~")
    person.inside("one", "echo 1 > a")
    push = f"{GIT} --git-dir {pushed.folder}/team/project.git branch -f {BRANCH} {theirs}"
    assert "has just pushed" in refused(person, env=person.git_that(on="no-verify", before=push))
    publish(person)
    assert pushed.git("rev-parse", f"{BRANCH}^2") == theirs


@pytest.mark.slow
def test_a_fetch_that_was_cut_off_is_repeated(person, pushed):
    theirs = pushed.push(BRANCH, {"b": "theirs\n"})
    commit = pushed.git("cat-file", "commit", theirs) + "\n"
    assert theirs in person.call("git", "hash-object", "-wt", "commit", "--stdin", input=commit).stdout
    publish(person)
    assert person.git("show", f"{BRANCH}:b") == "theirs"


@pytest.mark.slow
def test_a_session_is_kept_until_the_checkout_has_its_pull_request(person, pushed):
    person.age("one", 8)
    person.containment("prune")
    assert person.states() == {"one": "merged"}
    person.git("merge", "-q", "--squash", BRANCH)
    person.git("commit", "-qm", "Squashed")
    person.age("one", 8)
    person.containment("prune")
    assert person.states() == {}


@pytest.mark.slow
def test_a_branch_that_was_rewritten_or_deleted_on_either_side(person, pushed):
    tip = pushed.tip(BRANCH)
    person.git("branch", "-f", BRANCH, person.git("commit-tree", "-p", "main", "-m", "Reworded", f"{tip}:"))
    said = refused(person)
    assert "You have rewritten" in said and pushed.tip(BRANCH) == tip
    person.call(*shlex.split(advice(said, "git push")))
    person.git("branch", "-D", BRANCH)
    person.inside("one", "echo 1 > a")
    publish(person)
    assert pushed.git("log", "--format=%s", f"main..{BRANCH}") == "Add a\nReworded"
    pushed.git("branch", "-D", BRANCH)
    assert "was deleted" in refused(person) and not pushed.tip(BRANCH)


@pytest.mark.slow
def test_it_never_goes_to_somebody_elses_branch_or_another_repository(person, pushed):
    pushed.git("branch", "develop", "main")
    person.git("branch", "mine")
    for name, words in (("develop", "on origin exists"), ("mine", "exists"), ("main", "branch of its own")):
        assert words in refused(person, "--branch", name)
    assert "cannot name a branch" in refused(person, "--branch=--force")
    person.git("remote", "set-url", "origin", pushed.add_repository("other/project"))
    assert "now names github.test/other/project" in refused(person)
    assert "no branch that a pull request could go to" in refused(person, "--branch", "new")
    assert pushed.tip("develop") == pushed.tip("main") and not pushed.tip(BRANCH, "other/project")


@pytest.mark.slow
def test_the_persons_unpushed_commits_and_a_risky_text_need_a_yes(person, forge):
    person.git("switch", "-qc", "topic")
    person.commit({"private": "x"}, "Not for the public")
    person.sh("echo 1 > a; git add a; git commit -qm Title -m 'Closes #7'", "--name", "one")
    said = refused(person)
    assert "pull request into main" in said and "1 commit of yours" in said and "Not for the public" in said
    assert "pull request's text: speaks for someone" in said and not forge.tip(BRANCH)
    person.git("push", "-q", "origin", "topic")
    person.git("switch", "-q", "--detach")
    assert "also holds 1 commit that main lacks" in refused(person, "-m", "Mine")
    person.git("switch", "-q", "topic")
    assert "pull request into topic" in publish(person, "-m", "Mine", "--body", "Closes #8").stderr


def test_a_commit_that_the_person_amended_away_is_not_published_unseen(person, forge):
    person.commit({"a": "private\n"}, "Oops")
    person.sh("echo more >> a", "--name", "one")
    person.git("reset", "-q", "--hard", "HEAD~")
    assert "that you were not shown" in refused(person, "--yes") and not forge.tip(BRANCH)
    assert "Oops" in refused(person)


@pytest.mark.slow
@pytest.mark.parametrize("kill", [{"after": "kill -9 $PPID"}, {"on": "no-verify", "after": "kill -9 $PPID"}])
def test_after_a_kill_the_same_command_finishes(person, forge, kill):
    person.sh("echo 1 > a", "--name", "one")
    words = "merge", "one", "--pr", "--branch", "try", "--title", "Kept"
    person.containment(*words, env=person.git_that(**kill), status=-9)
    assert "title=Kept" in person.containment("merge", "--pr").stdout
    assert forge.git("log", "--format=%s", "main..try") == "Add a"


@pytest.mark.slow
def test_a_missing_remote_or_login_is_named_and_a_token_in_the_url_is_not(person, open_forge):
    person.sh("echo 1 > a", "--name", "one")
    assert "has no remote" in refused(person)
    assert "--draft needs --pr" in person.containment("merge", "--draft", status=125).stderr
    assert "--pr cannot be used with --apply" in refused(person, "--apply")
    forge = open_forge("gitlab", tool=False)
    assert "the limit is 240" in refused(person, "--title", "x" * 241)
    person.git("config", "--global", "--remove-section", "credential.https://gitlab.test")
    assert "Give git a login for gitlab.test" in refused(person)
    person.git("remote", "set-url", "origin", f"https://me:{TOKEN}@gitlab.test/team/project.git")
    said = publish(person)
    assert "https://gitlab.test/team/project/-/merge_requests/new?" in said.stdout and forge.tip(BRANCH)
    assert (
        TOKEN not in said.stdout + said.stderr + (person.state / "sessions/one/pull_request.json").read_text()
    )


def test_the_persons_ssh_carries_the_push_and_resolves_an_alias(person, forge):
    person.write({"ssh_config": "Host work\nHostName ssh.github.com\n"}, person.root)
    resolve = f'[ "$1" = -G ] && exec /usr/bin/ssh -F {person.root}/ssh_config "$@"'
    script(person.root / "bin/ssh", f'{resolve}\nfor last; do :; done; cd {forge.folder}; eval "$last"')
    person.environment["PATH"] = f"{person.root}/bin:{person.environment['PATH']}"
    person.git("remote", "set-url", "origin", "git@work:team/project.git")
    script(person.root / "bin/gh", "echo 'HTTP 401' >&2; exit 1")
    person.sh("echo 1 > a", "--name", "one")
    assert "gh auth login --hostname github.com" in refused(person) and forge.tip(BRANCH)


def test_large_files_go_first_since_the_hook_of_git_lfs_does_not_run(person, forge):
    script(person.root / "bin/git-lfs", f'echo "$@" >> {person.root}/lfs; [ ! -e {person.root}/full ]')
    person.environment["PATH"] += f":{person.root}/bin"
    person.sh("echo 1 > a", "--name", "one")
    person.git("config", "filter.lfs.clean", "cat")
    person.write({"home/project/.git/lfs/objects/ab/cd/abcd": "", "full": ""}, person.root)
    assert "could not push large files" in refused(person) and not forge.tip(BRANCH)
    (person.root / "full").unlink()
    publish(person)
    assert (person.root / "lfs").read_text() == f"push origin {forge.tip(BRANCH)}\n" * 2
