"""Hooks, fixtures and the agent's own worktrees, on every backend."""


def test_a_hook_a_fixture_and_a_worktree(person):
    hook = person.repository / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\necho the hook ran\n")
    person.commit({"tests/.env": "A=1\n", ".gitignore": "trees/\n"})
    hook.chmod(0o755)
    work = "git worktree add -q trees/fix && cd trees/fix && echo 1 > new && git add new && git commit -qm x"
    result = person.sh(f"cat tests/.env && {work}", *person.flags, "--name", "s", timeout=300)
    assert result.stdout == "A=1\n" and "the hook ran" in result.stderr
    assert "the hook ran" not in person.containment("merge", "s", timeout=300).stderr
    assert person.git("show", "--format=", "--name-status") == "A\tnew"
    assert person.states() == {"s": "merged"}
