"""The relay as a plain child process, with no walls: all that is tested here is the wire."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

from containment.directories import PACKAGE
from containment.policy.plan import Plan
from containment.sandbox.relay.sandbox import RelayedSandbox


def plan_of(*command):
    return Plan("relay", command, Path("/"), {"PATH": "/usr/bin:/bin"})


class Bare(RelayedSandbox):
    child = None

    async def attach(self, descriptor, slot, name, writable):
        raise NotImplementedError

    async def take_down(self):
        if self.child:
            await asyncio.to_thread(self.child.wait)


@contextlib.asynccontextmanager
async def relayed(*command, size=None, before=()):
    ours, theirs = socket.socketpair()
    sandbox = Bare(ours, plan_of(*command), size)
    with theirs:
        relay = [*before, sys.executable, "-I", "-S", PACKAGE / "inside", "relay"]
        sandbox.child = subprocess.Popen(relay, stdin=theirs, stdout=theirs)
    try:
        await sandbox.configure({}, {})
        yield sandbox
    finally:
        await sandbox.close()
        for stream in sandbox.process.streams:
            with contextlib.suppress(OSError):
                os.close(stream)


async def read_all(descriptor):
    return await asyncio.to_thread(lambda: b"".join(iter(lambda: os.read(descriptor, 1 << 16), b"")))


async def read_until(descriptor, text):
    seen = b""
    while text not in seen:
        data = await asyncio.to_thread(os.read, descriptor, 4096)
        assert data, seen
        seen += data
    return seen
