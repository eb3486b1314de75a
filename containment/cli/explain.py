"""`explain`: shows the plan that a session would get, and where each line of it comes from."""

import shlex
from argparse import Namespace

from containment.cli.common import CliParser, checkout_root, show, show_json, show_table, tell
from containment.cli.config import ceiling_rows, setting_rows
from containment.cli.explain_host import explain_host
from containment.cli.explain_path import explain_paths
from containment.cli.left_out import show_left_out
from containment.cli.options import add_options, flags_of
from containment.host.config import load_policy, load_stack
from containment.host.within_ceiling import plan_within
from containment.policy.describe import describe_item
from containment.policy.left_out import LeftOutView, views
from containment.policy.rules import Rule
from containment.policy.settings import SETTINGS
from containment.policy.stack import SettingsStack
from containment.sandbox.choice import candidates, expected_policy
from containment.session.planning import DryRun, dry_run

# These show in the plan itself, or are no part of it.
_SHOWN_ELSEWHERE = ("mounts", "env", "credentials", "network.allow", "network.deny", "tui.")

Rows = list[tuple[str, str, str]]


def explain_arguments(parser: CliParser) -> None:
    parser.usage = "containment explain [--host HOST|URL] [--path PATH] [--json] [OPTIONS] [AGENT]"
    add = parser.add_argument_group("questions").add_argument
    add("--host", action="append", default=[], metavar="HOST|URL", help="say whether this would be allowed")
    add("--method", type=str.upper, help="the HTTP method for --host (default for a URL: GET)")
    add("--path", action="append", default=[], help="say whether this file or folder would be visible")
    parser.add_json()
    add_options(parser)
    parser.add_argument("command", metavar="AGENT", nargs="*", help="the agent or command (default: sh)")


def explain_command(arguments: Namespace) -> None:
    root, flags = checkout_root(), flags_of(arguments)
    policy, notices = load_policy(root, flags)
    if policy.ceiling.backends:
        candidates(policy)  # refuses what a start would
    policy = expected_policy(policy)
    planned = dry_run(policy, arguments.command or ["sh"])
    planned = planned._replace(plan=plan_within(policy.ceiling, planned.plan))
    answers = [explain_host(policy, planned, host, arguments.method) for host in arguments.host]
    answers += explain_paths(policy, planned, arguments.path, arguments.from_ref)
    if answers and arguments.json:
        show_json([answer._asdict() for answer in answers])
    elif answers:
        show("\n".join(f"{it.question}: {it.verdict}\n  {it.reason}" for it in answers))
    else:
        left_out = views(planned.left_out, root, planned.plan.directory)
        sections = _sections(load_stack(root, flags, policy.ceiling)[0], planned)
        _show_plan(sections, left_out, planned.notices, as_json=arguments.json)
    tell(*notices)


def _rule_row(rule: Rule) -> tuple[str, str, str]:
    effect = "allow" if rule.allow else "deny quietly" if rule.quiet else "deny"
    return effect, describe_item(rule), rule.origin


def _sections(stack: SettingsStack, planned: DryRun) -> dict[str, Rows]:
    plan = planned.plan
    mounts = plan.mounts if plan.image else (*plan.system, *plan.mounts)
    settings = [key for key in SETTINGS if not key.startswith(_SHOWN_ELSEWHERE)]
    keys = {name: f"the key {key.name}" for key in planned.credentials for name in key.variables}
    keys |= dict.fromkeys(stack.values["env"], stack.origins["env"])
    return {
        "command": [("run", shlex.join(plan.command), ""), ("in", str(plan.directory), "")],
        **({"team_policy": ceiling_rows(stack.ceiling)} if stack.ceiling else {}),
        "settings": [row for row in setting_rows(stack, settings) if row[1:] != ("none", "built-in")],
        "files": [(mount.access, str(mount.target), mount.origin) for mount in mounts],
        "variables": [("set", name, keys.get(name, "containment")) for name in sorted(plan.environment)],
        "network": [*map(_rule_row, planned.rules)],
        "keys": [
            (key.name, f"for {', '.join(map(str, key.hosts))}", "once granted" if key.needs_grant else "")
            for key in planned.credentials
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
        show(name.upper().replace("_", " "))
        # The origin comes before the value, which can be very long.
        show_table((), [("", key, origin, value) for key, value, origin in rows] or [("", "none")])
        show("")
    if notices:
        show("\n  ".join(["NOTICES", *(line for notice in notices for line in notice.split("\n"))]) + "\n")
    show_left_out(left_out)
    show("")
    show("Besides these, a sandbox has its own /tmp, /dev and /proc, and stand-ins for a few files in /etc.")
    show("What is not listed does not exist inside. Ask about one thing with --host or --path.")
