"""The subcommands. Each names a function that fills in its parser and sets `run` on it.

`run` takes the parsed arguments and returns an exit status, or None for success. A module is imported only
when one of its commands is used.
"""

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    function: str
    summary: str


GROUPS = {
    "sessions": {
        "run": Command("start", "run", "run a command in a sandbox, with no TUI"),
        "resume": Command("start", "resume", "go on with a session: its files and its conversation"),
        "exec": Command("start", "exec_", "open a shell or run a command inside a session"),
        "ls": Command("sessions", "ls", "list sessions"),
        "status": Command("sessions", "status", "show one session, and what is enforced in it"),
        "stop": Command("sessions", "stop", "stop a session and keep its work"),
        "save-tools": Command("tools", "save_tools", "keep a session's installed tools for later ones"),
        "prune": Command("sessions", "prune", "delete finished sessions; never unmerged work"),
    },
    "the agent's work": {
        "diff": Command("work", "diff", "print the changes as a patch"),
        "review": Command("review", "review", "go through the changes, then merge, keep or discard"),
        "merge": Command("merge", "merge", "bring the changes into your checkout"),
        "memory": Command("memory", "memory", "read what the agent wants to remember; accept or decline it"),
        "sync": Command("work", "sync", "bring your newer work into the session"),
        "discard": Command("work", "discard", "drop a session's work; recoverable for a week, unless --now"),
        "checkpoints": Command("work", "checkpoints", "list the saved states of a session's files"),
        "rollback": Command("work", "rollback", "put a session's files back to a checkpoint"),
    },
    "escape hatches": {
        "requests": Command("hatches", "requests", "list what agents are waiting for"),
        "approve": Command("hatches", "approve", "say yes to a request, for a time"),
        "deny": Command("hatches", "deny", "say no to a request"),
        "grant": Command("hatches", "grant", "open a door that was not asked for, for a time"),
        "grants": Command("hatches", "grants", "list the open doors"),
        "revoke": Command("hatches", "revoke", "shut a door now"),
    },
    "audit": {
        "log": Command("audit", "log", "print a session's journal"),
        "replay": Command("replay", "replay", "play back a session's terminal"),
        "release": Command("held", "release", "print the output that a paranoid run held back"),
        "export": Command("audit", "export", "write journal, recording and patch as one archive"),
    },
    "set-up": {
        "demo": Command("checks", "demo", "try it all with a scripted agent: no key or network needed"),
        "doctor": Command("checks", "doctor", "check this machine, and say what to fix"),
        "verify": Command("checks", "verify", "try to break out of a real sandbox, and report"),
        "explain": Command("explain", "explain", "show the plan, and where each line of it comes from"),
        "config": Command("config", "config", "show, open or change the settings"),
        "completions": Command("completions", "completions", "print a shell's completion script"),
        "image": Command("image", "image", "build and list images for the container backends"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
