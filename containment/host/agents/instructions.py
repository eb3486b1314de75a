"""Writes the instructions that tell an agent that it is in a sandbox, and how to request more access."""

from collections.abc import Sequence

from containment.policy.hatches import Kind
from containment.policy.plan import GRANTS, OUTPUT
from containment.policy.policy import Policy

_KINDS = {
    Kind.NET: "`net HOST[:PORT]`: one host",
    Kind.OPEN_NET: "`open-net`: every public host, for an install or a search",
    Kind.HOST_PORT: "`host-port PORT`: a service on the user's machine, at the same port here",
    Kind.PUBLISH: "`publish PORT`: lets the user open a server that you started",
    Kind.PATH: f"`path PATH[:rw]`: one of the user's files or folders, under {GRANTS}",
    Kind.CREDENTIAL: "`credential NAME`: makes a placeholder work",
    Kind.COMMAND: "`command ARGV…`: runs once on the user's machine, with no shell",
    Kind.PACKAGE: "`package NAME`: a system package, in place of `apt install` or `dnf install`",
    Kind.SERVICE: "`service NAME`: a database or other service, in place of `docker compose up`",
    Kind.INSTALL_SCRIPT: "`install-script NAME@VERSION`: a package's install script, since those are off",
}
_CANNOT_ASK = "Nothing more can be granted. If you lack something, say so.\n"
_HOW_TO_ASK = """If you lack something, do not work around the sandbox. Ask for the least that will do:

    containment request KIND TARGET [--for 5m] [--reason TEXT]

It waits for the user's answer, and exits 0 if they grant it. Grants expire. The kinds:

"""


def instructions(policy: Policy, credentials: Sequence[str]) -> str:
    """The Markdown for the agent's instructions file. `credentials` names those that it can request."""
    work = (
        f"The project is read-only: write your results to {OUTPUT}."
        if policy.read_only
        else "You work on a copy of the project, and the user reviews your changes before they are merged."
    )
    network = "There is no network." if policy.offline else "Only some hosts can be reached."
    needless = [Kind.CREDENTIAL] * (not credentials) + [Kind.INSTALL_SCRIPT] * policy.install_scripts
    kinds = [
        f"- {text} ({', '.join(credentials)})\n" if kind is Kind.CREDENTIAL else f"- {text}\n"
        for kind, text in _KINDS.items()
        if kind in policy.hatches and not policy.offline and kind not in needless
    ]
    more = _HOW_TO_ASK + "".join(kinds) if kinds else _CANNOT_ASK
    return (
        f"# You are in a sandbox\n\nThis session runs in containment. {work} The user's other files are not "
        f"here, and keys in the environment are placeholders. {network}\n\n{more}"
    )
