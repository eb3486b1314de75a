"""The table of subcommands, as `--help` lists them.

For a subcommand NAME, its module has `NAME_arguments(parser)`, which declares the options, and
`NAME_command(arguments)`, which does the work and returns an exit status, or None for success.
"""


class Subcommand:
    def __init__(self, module: str, summary: str) -> None:
        self.module, self.summary = module, summary


GROUPS = {
    "sessions": {
        "run": Subcommand("start", "run a command in a sandbox, with no TUI"),
        "attach": Subcommand("attach", "open the TUI on a running session, or on all of them"),
        "resume": Subcommand("start", "continue a stopped session, with its files and conversation"),
        "exec": Subcommand("start", "open a shell or run a command inside a session"),
        "ls": Subcommand("status", "list sessions"),
        "status": Subcommand("status", "show one session's state, grants and protections"),
        "stop": Subcommand("sessions", "stop a session and keep its work"),
        "save-tools": Subcommand("tools", "keep the tools that a session installed, for later sessions"),
        "prune": Subcommand("sessions", "delete finished sessions; unmerged work is kept"),
    },
    "driving a session from a script (start it with --detach)": {
        "peek": Subcommand("peek", "print a session's screen as plain text"),
        "send": Subcommand("remote", "paste text into a session, and press Enter"),
        "wait": Subcommand("remote", "wait until a session is idle, needs you or has ended"),
    },
    "the agent's work": {
        "diff": Subcommand("work", "print the changes as a patch"),
        "review": Subcommand("review", "review the changes in the TUI, then merge, keep or discard them"),
        "check": Subcommand("check", "run the project's tests on what would land, in a fresh sandbox"),
        "merge": Subcommand("merge", "commit the changes to your checkout, a branch or a pull request"),
        "mirror": Subcommand("mirror", "keep a safe copy of the work up to date, for your own editor"),
        "fork": Subcommand("fork", "copy a session with its files and conversation, to try another way"),
        "memory": Subcommand("memory", "show, accept or decline the agent's changes to its memory files"),
        "sync": Subcommand("work", "bring your checkout's newer changes into a session"),
        "discard": Subcommand("work", "drop a session's work; it can be recovered for a week"),
        "checkpoints": Subcommand("work", "list the saved states of a session's files"),
        "rollback": Subcommand("work", "restore a session's files to a checkpoint"),
    },
    "escape hatches (temporary access beyond the sandbox)": {
        "requests": Subcommand("hatches", "list the requests for access that wait for your answer"),
        "approve": Subcommand("hatches", "approve a request, for a limited time"),
        "deny": Subcommand("hatches", "refuse a request"),
        "grant": Subcommand("hatches", "give a session access that it has not asked for, for a limited time"),
        "grants": Subcommand("hatches", "list the grants that are active"),
        "revoke": Subcommand("hatches", "end a grant now"),
    },
    "audit": {
        "log": Subcommand("audit", "print a session's journal: connections, requests, merges and more"),
        "replay": Subcommand("replay", "play back a session's terminal"),
        "release": Subcommand("held", "print the output that `run --level paranoid` held back"),
        "export": Subcommand("audit", "save a session's journal, recording and patch in one archive"),
    },
    "set-up": {
        "demo": Subcommand("demo", "try a session with a scripted agent; needs no key or network"),
        "doctor": Subcommand("doctor", "check this machine, and say what to fix"),
        "verify": Subcommand("verify", "test the sandbox by trying to break out of it"),
        "explain": Subcommand("explain", "show what a session would be able to see and reach, and why"),
        "config": Subcommand("config", "show, open or change the settings"),
        "completions": Subcommand("completions", "print a shell's completion script"),
        "image": Subcommand("image", "build and list images for the container backends"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
