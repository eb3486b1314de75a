"""Closes a container's own network to the agent, and proves from inside that it is closed.

The wall is ours (`inside.syscall_proxy.wall`) where the container's kernel can build it. Elsewhere it has to
be the cluster's, and a cluster may accept a NetworkPolicy and ignore it.
"""

import asyncio
import contextlib
import ipaddress
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.inside.syscall_proxy.filters import ARCHITECTURES
from containment.policy.plan import Access, Plan
from containment.sandbox import seccomp
from containment.sandbox.async_channel import readable
from containment.sandbox.base import Sandbox, Strength, Unavailable
from containment.sandbox.gaps import Gap
from containment.sandbox.relay.sandbox import RelayedSandbox
from containment.sandbox.remote.upload import ImageFacts
from containment.text import plain

OUR_WALL = Strength(("sockets tied to the loopback (proved)",), ("no UDP",))
CLUSTERS_WALL = Strength(
    ("the cluster's network policy (tried within the cluster)",),
    ("only the cluster's network policy keeps the agent in, and the internet was not tried", Gap.SERVERS),
)
UNTRIED_INTERNET = (
    "This pod's kernel cannot close its network, so only the cluster's policy keeps the agent in.\n"
    "Nothing within the cluster answered, but the internet was not tried. If any NetworkPolicy of the "
    "namespace allows it, the agent can reach it without the gateway."
)
_PATIENCE = 1.5  # seconds for an answer, in which TCP sends its first packet twice
_PROOF_TIMEOUT = 60
_MAX_OUTPUT, _MAX_ADDRESSES = 1 << 16, 4
_KUBELET_PORT, _DNS_PORT = 10250, 53
# A cloud may name its metadata service as the resolver. A try there can set off its owner's alarms.
_METADATA = ("169.254.169.254", "fd00:ec2::254", "fd20:ce::254")
_API_SERVER = "the API server"
_ALWAYS_WRITABLE = Path("/tmp"), Path("/var/tmp"), Path("/dev")
_LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH")


class Attempt(NamedTuple):
    name: str
    address: str
    protocol: str
    outcome: str  # see `inside.ways_out`


class Proof(NamedTuple):
    """What `inside.ways_out` found."""

    reaches_loopback: bool
    device: str  # the only one that a TCP socket can use, or empty
    attempts: list[Attempt]


def remote_filter(plan: Plan, facts: ImageFacts) -> bytes:
    """containment's seccomp filter, for the other machine's processor. Empty if it cannot be built here."""
    if sys.platform == "linux" and facts.machine in ARCHITECTURES:
        rules = seccomp.deny_rules(allow_ptrace=plan.allow_ptrace, is_remote=True)
        return seccomp.compiled(rules, facts.machine)
    if not plan.allow_ptrace:
        raise ContainmentError(
            "This level forbids debugging inside, and the filter for that can only be built on Linux, "
            f"for {', '.join(ARCHITECTURES)}. The other machine is {plain(facts.machine, limit=40)}.",
            "Use --level standard with --read-only.",
        )
    return b""


def filter_strength(program: bytes) -> Strength:
    return Strength(("seccomp",)) if program else Strength((), (Gap.SYSTEM_CALLS,))


async def close_network(sandbox: RelayedSandbox, facts: ImageFacts, landlock: int) -> Strength:
    """Build the wall and prove it, or raise. Call it after `configure`, and before any listener or command.

    Without Landlock ours is no wall, since the agent could debug a process that is not behind it.
    """
    _check_passer(sandbox.plan, facts)
    sandbox.has_udp = False

    async def build() -> bool:
        with contextlib.suppress(OSError):
            return bool(landlock and await sandbox.connection.act("build_wall"))
        return False

    try:
        async with asyncio.timeout(_PROOF_TIMEOUT):
            # The relay takes them in this order, so one round trip will do.
            is_ours, proof = await asyncio.gather(build(), _try_ways_out(sandbox, facts))
    except TimeoutError:
        raise _unproved(f"the trial did not end within {_PROOF_TIMEOUT} seconds") from None
    if not is_ours:
        sandbox.notices += (UNTRIED_INTERNET,)
    return judge(proof, is_ours=is_ours)


def _check_passer(plan: Plan, facts: ImageFacts) -> None:
    """Refuse an image whose Python would load the agent's code: each new passer starts outside the wall."""
    writable = [*_ALWAYS_WRITABLE, *(it.target for it in plan.mounts if it.access is not Access.READ)]
    named = {name: re.split("[:; ]", facts.environment.get(name, "")) for name in _LOADER_VARIABLES}
    for name, paths in (named | {"python3": [facts.python]}).items():
        for path in paths:
            if any(map(Path(os.path.normpath(f"/{path.lstrip('/')}")).is_relative_to, writable)):
                raise ContainmentError(
                    f"The image's {name} leads to {plain(path, limit=200)}, where the agent can write. "
                    "What it put there would run with the pod's network.",
                    "Build the image without that path. For the agent alone, set a variable with --env.",
                )


async def _try_ways_out(sandbox: Sandbox, facts: ImageFacts) -> Proof:
    command = [*facts.inside_command("ways_out"), str(_PATIENCE), *places(facts)]
    process = await sandbox.exec(command, None)
    output = b""
    try:
        while not output.endswith(b"\n") and len(output) < _MAX_OUTPUT:
            await readable(process.streams[1])
            if not (more := os.read(process.streams[1], _MAX_OUTPUT)):
                break
            output += more
    finally:
        for stream in process.streams:
            os.close(stream)
    try:
        control, device, attempts = json.loads(output)
        return Proof(control is True, str(device), [Attempt(*map(str, each)) for each in attempts])
    except (ValueError, TypeError, RecursionError):
        raise _unproved("the trial inside gave no result") from None


def places(facts: ImageFacts) -> Iterator[str]:
    """The arguments for `inside.ways_out`: what the cluster tells every pod, which takes no permission."""
    told = facts.cluster_variables
    port = told.get("KUBERNETES_SERVICE_PORT", "")
    rows = map(str.split, facts.resolvers.splitlines())
    for name, addresses, number in (
        ("the node", told.get("KUBERNETES_NODE_IP", "").split(","), _KUBELET_PORT),
        (_API_SERVER, [told.get("KUBERNETES_SERVICE_HOST", "")], port if port.isdecimal() else 443),
        ("the cluster's DNS", [row[-1] for row in rows if row[:1] == ["nameserver"]], _DNS_PORT),
        ("own", told.get("KUBERNETES_POD_IPS", "").split(","), 0),
    ):
        yield from (f"{name}={it}={number}" for it in addresses[:_MAX_ADDRESSES] if _is_worth_trying(it))


def _is_worth_trying(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or "%" in text or str(address) in _METADATA)


def judge(proof: Proof, *, is_ours: bool) -> Strength:
    """Which wall the proof shows. Ours refuses at once, so with it even silence is a way out."""
    if not proof.reaches_loopback or _API_SERVER not in (each.name for each in proof.attempts):
        raise _unproved("the trial could not reach its own loopback, or was not told of the API server")
    if failed := next((each for each in proof.attempts if each.outcome == "failed"), None):
        raise _unproved(plain(f"{failed.name} at {failed.address} could not be tried", limit=200))
    harmless = ("blocked",) if is_ours else ("blocked", "silent")
    reached: dict[str, list[str]] = {}
    for each in proof.attempts:
        if each.outcome not in harmless:
            reached.setdefault(f"{each.name} at {each.address}", []).append(each.protocol)
    named = plain("; ".join(f"{place} ({', '.join(ways)})" for place, ways in reached.items()), limit=600)
    if is_ours and (reached or proof.device != "lo"):
        raise _unproved(f"the wall was built, yet a command could use the pod's network: {named}".strip(": "))
    if reached:
        raise Unavailable(
            f"The agent was not started, since it could have left the pod without the gateway. It reached "
            f"{named}. To close that itself, containment needs Linux 5.19 with Landlock, which "
            "some nodes and runtime classes lack.",
            "Add the NetworkPolicy of docs/kubernetes.md, on a cluster whose network plugin enforces it by "
            "dropping packets. Or use a node and a kubernetes.runtime_class that have Landlock.",
        )
    return OUR_WALL if is_ours else CLUSTERS_WALL


def _unproved(cause: str) -> Unavailable:
    return Unavailable(
        f"The agent was not started, since the pod's network was not proved to be closed: {cause}.",
        "Try again, or on another node. `containment doctor` checks the cluster.",
    )
