"""`containment explain`: the plan of a session that is not started, and the origin of each line."""

import argparse
import shlex
from typing import TYPE_CHECKING

from containment.cli.common import CliParser, add_json, show, show_json, show_table, tell
from containment.cli.config import checkout_root, setting_rows
from containment.cli.left_out import show_left_out
from containment.cli.options import add_options, flags_of
from containment.host.config import load_policy, load_stack
from containment.policy.describe import describe_item
from containment.policy.left_out import LeftOutView, views
from containment.policy.rules import Rule
from containment.policy.settings import SETTINGS
from containment.policy.stack import SettingsStack

if TYPE_CHECKING:
    from containment.session.planning import DryRun

# These show in the plan itself, or are no part of it.
_SHOWN_ELSEWHERE = ("mounts", "env", "credentials", "network.allow", "network.deny", "tui.")

Rows = list[tuple[str, str, str]]


def explain(parser: CliParser) -> None:
    add = parser.add_argument_group("questions").add_argument
    add("--host", action="append", default=[], metavar="HOST|URL", help="would this be allowed, and why")
    add("--method", type=str.upper, help="the method to ask about; with a URL, GET by default")
    add("--path", action="append", default=[], help="would this file or folder be there, and why")
    add_json(parser)
    add_options(parser)
    parser.add_argument("command", metavar="AGENT", nargs="*", help="a profile or any command")
    parser.set_defaults(run=_explain)


def _explain(arguments: argparse.Namespace) -> None:
    from containment.cli.explain_host import explain_host
    from containment.cli.explain_path import explain_paths
    from containment.session.planning import dry_run

    root, flags = checkout_root(), flags_of(arguments)
    policy, notices = load_policy(root, flags)
    drafted = dry_run(policy, arguments.command or ["sh"])
    answers = [explain_host(policy, drafted, host, arguments.method) for host in arguments.host]
    answers += explain_paths(policy, drafted, arguments.path, arguments.from_ref)
    if answers and arguments.json:
        show_json([answer._asdict() for answer in answers])
    elif answers:
        show("\n".join(f"{it.question}: {it.verdict}\n  {it.reason}" for it in answers))
    else:
        left_out = views(drafted.left_out, root, drafted.plan.directory)
        sections = _sections(load_stack(root, flags)[0], drafted)
        _show_plan(sections, left_out, drafted.notices, as_json=arguments.json)
    for notice in notices:
        tell(notice)


def _rule_row(rule: Rule) -> tuple[str, str, str]:
    return (
        "allow" if rule.allow else "deny quietly" if rule.quiet else "deny",
        describe_item(rule),
        rule.origin,
    )


def _sections(stack: SettingsStack, drafted: "DryRun") -> dict[str, Rows]:
    plan = drafted.plan
    settings = [key for key in SETTINGS if not key.startswith(_SHOWN_ELSEWHERE)]
    keys = {name: f"the key {key.name}" for key in drafted.credentials for name in key.variables}
    keys |= dict.fromkeys(stack.values["env"], stack.origins["env"])
    return {
        "command": [("run", shlex.join(plan.command), ""), ("in", str(plan.directory), "")],
        "settings": [row for row in setting_rows(stack, settings) if row[1:] != ("none", "built-in")],
        "files": [(mount.access, str(mount.target), mount.origin) for mount in (*plan.system, *plan.mounts)],
        "variables": [("set", name, keys.get(name, "containment")) for name in sorted(plan.environment)],
        "network": [*map(_rule_row, drafted.rules)],
        "keys": [
            (key.name, f"for {', '.join(map(str, key.hosts))}", "once granted" if key.needs_grant else "")
            for key in drafted.credentials
        ],
    }


def _show_plan(
    sections: dict[str, Rows], left_out: list[LeftOutView], notices: list[str], *, as_json: bool
) -> None:
    if as_json:
        columns = ("key", "value", "origin")
        plan = {name: [dict(zip(columns, row, strict=True)) for row in it] for name, it in sections.items()}
        show_json({**plan, "left_out": left_out, "notices": notices})
        return
    for name, rows in sections.items():
        show(name.upper())
        # The origin comes before the value, which can be very long.
        show_table((), [("", key, origin, value) for key, value, origin in rows] or [("", "none")])
        show("")
    if notices:
        show("\n  ".join(["NOTICES", *(line for notice in notices for line in notice.split("\n"))]) + "\n")
    show_left_out(left_out)
    show("")
    show("Besides these, a sandbox has its own /tmp, /dev and /proc, and stand-ins for a few files in /etc.")
    show("What is not listed does not exist inside. Ask about one thing with --host or --path.")
