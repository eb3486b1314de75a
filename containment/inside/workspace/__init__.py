"""The confined helper: a program that reads and writes the agent's files for the host, which never does.

It never sees the store and never reads the agent's git settings. The host trusts nothing that it says.
An "area" is a folder that it may write: "tree" (the worktree), "git" (the private git directory), "home",
"output", and "own" (the helper's own git directory and notes). `containment.workspace` has the other words.
"""


def main(arguments: list[str]) -> int:
    from .server import serve  # not at the top: the host imports this package, and never serves

    return serve()
