"""A large worktree that holds no work is deleted after `run` has returned."""

import os
import signal
import sys

from tests.support.person import eventually

# `containment`, but its supervisor writes its process id and stops before it deletes what it has set aside.
STOPPING = """
import os, pathlib, signal, containment.cli.main as cli, containment.session.late_removal as it
def stop(folder, real=it.remove_tree):
    pathlib.Path({note!r}).write_text(str(os.getpid()))
    signal.raise_signal(signal.SIGSTOP)
    real(folder)
it.remove_tree, it._LARGE_INDEX = stop, 0
cli.main()
"""


def test_run_returns_first_and_prune_takes_over_only_after_a_kill(person):
    sessions, note = person.state / "sessions", person.root / "supervisor"

    def run_until_the_removal(name):
        note.write_text("")
        script = STOPPING.format(note=str(note))
        person.call(sys.executable, "-c", script, "run", "--name", name, "--", "true")
        return int(eventually(note.read_text))

    def aside():
        return list(sessions.glob(".deleted-*/tree/README.md"))

    supervisor = run_until_the_removal("first")
    try:
        assert aside() and not (sessions / "first/workspace/tree").exists()
        assert person.inside("first", "cat README.md").stdout == "hello\n"
        assert "Spared" not in person.containment("prune").stderr and aside()
    finally:
        os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: person.containment("prune") and not any(sessions.iterdir()))

    supervisor = run_until_the_removal("second")
    eventually(lambda: not any(sessions.glob(".deleted-*")) or os.kill(supervisor, signal.SIGCONT))
