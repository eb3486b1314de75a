"""The subcommands. Each names a function that fills in its parser and sets `run` on it.

`run` takes the parsed arguments and returns an exit status, or None for success. A module is imported only
when one of its commands is used.
"""

from typing import NamedTuple


class Subcommand(NamedTuple):
    module: str
    function: str
    summary: str


GROUPS = {
    "sessions": {
        "run": Subcommand("start", "run", "run a command in a sandbox, with no TUI"),
        "resume": Subcommand("start", "resume", "go on with a session: its files and its conversation"),
        "exec": Subcommand("start", "exec_", "open a shell or run a command inside a session"),
        "ls": Subcommand("sessions", "ls", "list sessions"),
        "status": Subcommand("sessions", "status", "show one session, and what is enforced in it"),
        "stop": Subcommand("sessions", "stop", "stop a session and keep its work"),
        "save-tools": Subcommand("tools", "save_tools", "keep a session's installed tools for later ones"),
        "prune": Subcommand("sessions", "prune", "delete finished sessions; never unmerged work"),
    },
    "the agent's work": {
        "diff": Subcommand("work", "diff", "print the changes as a patch"),
        "review": Subcommand("review", "review", "go through the changes, then merge, keep or discard"),
        "merge": Subcommand("merge", "merge", "bring the changes into your checkout"),
        "memory": Subcommand(
            "memory", "memory", "read what the agent wants to remember; accept or decline it"
        ),
        "sync": Subcommand("work", "sync", "bring your newer work into the session"),
        "discard": Subcommand(
            "work", "discard", "drop a session's work; recoverable for a week, unless --now"
        ),
        "checkpoints": Subcommand("work", "checkpoints", "list the saved states of a session's files"),
        "rollback": Subcommand("work", "rollback", "put a session's files back to a checkpoint"),
    },
    "escape hatches": {
        "requests": Subcommand("hatches", "requests", "list what agents are waiting for"),
        "approve": Subcommand("hatches", "approve", "say yes to a request, for a time"),
        "deny": Subcommand("hatches", "deny", "say no to a request"),
        "grant": Subcommand("hatches", "grant", "open a door that was not asked for, for a time"),
        "grants": Subcommand("hatches", "grants", "list the open doors"),
        "revoke": Subcommand("hatches", "revoke", "shut a door now"),
    },
    "audit": {
        "log": Subcommand("audit", "log", "print a session's journal"),
        "replay": Subcommand("replay", "replay", "play back a session's terminal"),
        "release": Subcommand("held", "release", "print the output that a paranoid run held back"),
        "export": Subcommand("audit", "export", "write journal, recording and patch as one archive"),
    },
    "set-up": {
        "demo": Subcommand("checks", "demo", "try it all with a scripted agent: no key or network needed"),
        "doctor": Subcommand("checks", "doctor", "check this machine, and say what to fix"),
        "verify": Subcommand("checks", "verify", "try to break out of a real sandbox, and report"),
        "explain": Subcommand("explain", "explain", "show the plan, and where each line of it comes from"),
        "config": Subcommand("config", "config", "show, open or change the settings"),
        "completions": Subcommand("completions", "completions", "print a shell's completion script"),
        "image": Subcommand("image", "image", "build and list images for the container backends"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
