"""An agent that makes a worktree of its own."""

from tests.agents.accounts import MARK
from tests.support.model import Shell


def test_claude_works_in_its_own_worktree_and_that_merges(person, model):
    person.environment["ANTHROPIC_API_KEY"] = f"{MARK}-key"
    model.script(Shell("pwd; echo fixed > note.txt"), "All done.")
    command = ("claude", "--worktree", "fix", "--allowedTools", "Bash", "-p", "hi")
    assert "All done." in person.containment("run", "--name", "s", *model.flags, "--", *command).stdout
    assert f"{person.repository}/.claude/worktrees/fix" in model.results[-1]
    person.containment("merge", "s")
    assert person.git("show", "--format=", "--name-status") == "A\tnote.txt"
    assert person.states() == {"s": "merged"}
