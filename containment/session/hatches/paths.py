"""The `path` hatch: shows a host file, folder or socket under /grants."""

import asyncio
import os
import socket
import stat
import sys
from pathlib import Path

from containment import directories
from containment.errors import ContainmentError
from containment.events import Emit
from containment.files import remove_tree
from containment.host.denied_paths import check_not_denied
from containment.host.exposure import check_exposure
from containment.policy.hatches import Kind, split_access
from containment.policy.plan import GRANTED_SOCKETS, GRANTS, HOME
from containment.policy.policy import Policy
from containment.sandbox import listeners
from containment.sandbox.base import Sandbox
from containment.session.control import socket_address
from containment.session.hatches.grants import Grant, Proposal
from containment.session.hatches.ports import Bridge
from containment.workspace.checkout import Checkout


class PathHatch:
    def __init__(self, sandbox: Sandbox, slots: Path, checkout: Checkout, emit: Emit, policy: Policy) -> None:
        self._ceiling, self._is_remote = policy.ceiling, policy.capabilities.remote
        self._sandbox = sandbox
        self._slots = slots  # the host's side of /grants
        self._checkout = checkout
        self._emit = emit

    def propose(self, target: str, *, by_agent: bool) -> Proposal:
        from containment.session.hatches.path_warnings import path_warnings  # late: see preload.py

        if self._is_remote:
            raise ContainmentError(
                "A path cannot be granted to a sandbox on another machine.",
                "Stop the session, and resume it with --mount PATH, which sends a read-only copy.",
            )
        text, writable = split_access(target)
        path = host_path(self._checkout.root, text)
        check_not_denied(self._ceiling, path)
        project = (self._checkout.root, self._checkout.common_directory)
        check_exposure(path, writable, checkout=project, private=directories.own_directories())
        shown = (
            f"{path}:rw"
            if writable
            else f"{path}:ro"
            if split_access(str(path))[0] != str(path)
            else str(path)
        )
        try:
            descriptor = _pin(path)
        except ContainmentError as error:
            if not by_agent:
                raise
            # An answer at once would tell the agent which of the host's files exist.
            return _failing_proposal(shown, error)
        mode = os.fstat(descriptor).st_mode

        async def open_(grant: Grant) -> str:
            if stat.S_ISSOCK(mode):
                return self._forward(grant, descriptor, path)
            return await self._attach(grant, descriptor, path, writable)

        what = "folder" if stat.S_ISDIR(mode) else "socket" if stat.S_ISSOCK(mode) else "file"
        detail = what if what == "socket" else f"{what}, {'read and write' if writable else 'read-only'}"
        return Proposal(
            Kind.PATH,
            shown,
            open_,
            detail,
            tuple(path_warnings(path, writable, checkout=project)),
            lambda: os.close(descriptor),
        )

    async def _attach(self, grant: Grant, descriptor: int, path: Path, writable: bool) -> str:
        slot = self._slots / grant.id
        slot.mkdir()
        grant.stack.callback(remove_tree, slot)
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            (slot / path.name).mkdir()
        else:
            (slot / path.name).touch()
        grant.stack.push_async_callback(await self._sandbox.attach(descriptor, grant.id, path.name, writable))
        grant.stack.callback(
            slot.chmod, 0
        )  # first, so that nothing opens it anew while its holders are ended
        return str(GRANTS / grant.id / path.name)

    def _forward(self, grant: Grant, descriptor: int, path: Path) -> str:
        """Relay a unix socket. It is not mounted, since a connection would outlive the mount."""
        if path in self._sandbox.barred_sockets:
            raise ContainmentError(
                f"With the engine's socket, {path}, the agent could leave the sandbox.",
                "Grant the one command that it needs instead, with the kind `command`.",
            )
        if not self._sandbox.shares_sockets:
            raise ContainmentError(
                "A unix socket cannot cross into this sandbox.", "Grant a TCP port with host-port instead."
            )
        pinned = os.dup(descriptor)
        grant.stack.callback(os.close, pinned)
        place = self._slots / GRANTED_SOCKETS.name / f"{grant.id}.sock"
        server = grant.stack.enter_context(socket.socket(socket.AF_UNIX))
        with socket_address(place) as address:
            server.bind(address)
        grant.stack.callback(place.unlink)
        server.listen()

        async def dial() -> socket.socket:
            return await listeners.dial(socket.socket(socket.AF_UNIX), f"/proc/self/fd/{pinned}")

        bridge = Bridge(grant, dial, self._emit, str(path), 0)
        grant.stack.push_async_callback(
            listeners.cancel, asyncio.create_task(listeners.accept_streams(server, bridge.accept))
        )
        return str(GRANTED_SOCKETS / place.name)


def host_path(root: Path, text: str) -> Path:
    """The host path that a target names. `~` is the person's HOME, even if the agent's shell expanded it."""
    path = Path(text)
    home = next((home for home in (Path("~"), HOME) if path.is_relative_to(home)), None)
    return Path(os.path.realpath(Path.home() / path.relative_to(home) if home else root / path))


def _pin(path: Path) -> int:
    """Open what is at `path` now, so that an approval mounts that and nothing put in its place later."""
    try:
        descriptor = os.open(path, getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW)
    except OSError as error:
        raise ContainmentError(f"{path} cannot be opened: {error.strerror}.", "Check the path.") from None
    ordinary = stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFSOCK)
    if not ordinary or (sys.platform == "linux" and os.readlink(f"/proc/self/fd/{descriptor}") != str(path)):
        os.close(descriptor)
        raise ContainmentError(
            f"{path} is not a file, a folder or a socket that stays in place.", "Check the path."
        )
    return descriptor


def _failing_proposal(target: str, error: ContainmentError) -> Proposal:
    async def open_(grant: Grant) -> str:
        raise ContainmentError(error.cause, "Deny this request; a note can tell the agent the right path.")

    return Proposal(Kind.PATH, target, open_, error.cause)
