"""The security levels, loosest first. Each is a preset: the settings that it tightens."""

from typing import Any

from containment.policy.hatches import Kind

_STRICT = {
    "ptrace": False,
    "full_history": False,
    "install_scripts": False,
    "min_package_age": 7 * 86400,
    "network.allow": (),
    "network.downloads": False,
    "network.judge_indirect": True,
}

LEVELS: dict[str, dict[str, Any]] = {
    "standard": {},
    "hardened": _STRICT | {"read_only": True, "hatches.kinds": frozenset()},
    "paranoid": _STRICT
    | {"own_kernel": True, "hold_output": True, "hatches.kinds": frozenset({Kind.NET, Kind.INSTALL_SCRIPT})},
}

OFFLINE: dict[str, Any] = {
    "network.allow": (),
    "network.downloads": False,
    "network.ask": False,
    "hatches.kinds": frozenset(),
}


def default_limits(memory: int, cores: int) -> dict[str, Any]:
    """Limits that fit a big build on this machine and leave its owner some room. Threads count as pids."""
    mebibyte = 1 << 20
    return {
        "limits.memory": memory * 3 // 4 // mebibyte * mebibyte,
        "limits.pids": max(4096, 256 * cores),
        "limits.disk": 100 << 30,
    }
