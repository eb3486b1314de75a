"""Turns the command line's options into layers of settings."""

from collections.abc import Mapping
from typing import Any

from containment.policy.settings import SETTINGS
from containment.policy.stack import Layer
from containment.policy.values import ValueSource, errors_prefixed

# The setting that each option sets. The level is first, so that every other option overrides it.
FLAGS = {
    "level": "level",
    "backend": "backend",
    "image": "image",
    "read_only": "read_only",
    "offline": "network.offline",
    "ask": "network.ask",
    "allow": "network.allow",
    "deny": "network.deny",
    "resolve": "network.resolve",
    "grant": "hatches.grants",
    "env": "env",
    "mount": "mounts",
    "memory": "limits.memory",
    "pids": "limits.pids",
    "cpus": "limits.cpus",
    "disk": "limits.disk",
    "timeout": "limits.timeout",
    "budget": "limits.budget",
}
TITLE = "title"  # among the flags of a start, though it is no setting
FORGOTTEN_ENV = "forgotten_env"  # in stored flags: the variables whose values were not kept


def flag_layers(flags: Mapping[str, Any], environment: Mapping[str, str]) -> list[Layer]:
    layers = []
    for name, key in FLAGS.items():
        if (value := flags.get(name)) is None or value == []:
            continue
        origin = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
        source = ValueSource(origin, environment=environment)
        with errors_prefixed(origin):
            layers.append(Layer(origin, {key: SETTINGS[key].read(value, source)}))
    return layers
