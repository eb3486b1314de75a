"""Adapts a plan, which is made for this machine's programs, to those of a container's image."""

import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence

from containment.host import system
from containment.policy.plan import Plan


def for_image(plan: Plan, python: Sequence[str], variables: Mapping[str, str], setup: Sequence[str]) -> Plan:
    """Give the plan the container's Python and variables, and put the `setup` command first."""
    hosts = system.inside_command("")[:-1]
    own = [*python, *hosts[1:]]
    command = list(plan.command)
    if command[: len(hosts)] == hosts:
        command[: len(hosts)] = own
    elif plan.image and setup:
        command[:0] = [*own, "setup", str(len(setup)), *setup]
    old, new = shlex.join(hosts).encode(), shlex.join(own).encode()
    files = {path: content.replace(old, new) for path, content in plan.files.items()}
    environment = {**variables, **plan.environment}
    if theirs := variables.get("PATH"):
        ours = [each for each in environment["PATH"].split(os.pathsep) if each not in system.SYSTEM_PATH]
        path = dict.fromkeys([*ours, *theirs.split(os.pathsep), *system.SYSTEM_PATH])
        environment["PATH"] = os.pathsep.join(path)
    return dataclasses.replace(plan, command=tuple(command), files=files, environment=environment)
