"""A remote relay in a pid namespace of this machine, with no walls: all that is tested is its connection."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

from containment.directories import PACKAGE
from containment.host.system import INSIDE_PROGRAMS
from containment.inside import procfs
from containment.policy.plan import Limits, Plan
from containment.sandbox.remote.containers import RemoteContainers, RemoteStream
from containment.sandbox.remote.layout import RemoteLayout
from containment.sandbox.remote.sandbox import RemoteSandbox
from containment.sandbox.remote.upload import ImageFacts
from containment.sandbox.storage import RemoteEnded
from tests.support.person import eventually


class NearbyStream(RemoteStream):
    def __init__(self, command):
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs)

    def stderr(self):
        return ""

    def close(self):
        self.socket.close()


class Nearby(RemoteContainers):
    where = "the next room"

    def __init__(self, timeout):
        self.streams, self.problem = [], None
        alone = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
        relay = [sys.executable, "-I", "-S", PACKAGE / "inside", "remote_relay", str(timeout)]
        self.first = subprocess.Popen([*alone, *relay], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.pid = eventually(lambda: procfs.descendants(self.first.pid))[0]
        eventually(lambda: not procfs.read(f"/proc/{self.pid}/cmdline").startswith("unshare"))

    start_helper_container = start_sandbox_container = None

    def run(self, container, command):
        if self.problem:
            raise self.problem
        # By way of `unshare`, since nobody may look into the relay.
        own = f"/proc/{self.first.pid}/ns"
        enter = ["nsenter", "--preserve-credentials", f"-U{own}/user", f"-m{own}/mnt"]
        enter += [f"-p{own}/pid_for_children", "--no-fork", "sh", "-c", '"$@"; exit', "sh"]
        words = [word.replace(str(INSIDE_PROGRAMS), str(PACKAGE / "inside")) for word in command]
        self.streams.append(NearbyStream([*enter, *words]))
        return self.streams[-1]

    def cut(self, problem=None):
        """Break the connection. With a problem, no other can be made until that is set to None."""
        self.problem = problem
        with contextlib.suppress(OSError):
            self.streams[-1].socket.shutdown(socket.SHUT_RDWR)

    def why_ended(self, container):
        return None if self.first.poll() is None else RemoteEnded(f"It exited with {self.first.returncode}.")

    def states(self):
        """Of each command's processes, by name."""
        pids = procfs.descendants(self.pid)
        return {
            procfs.read(f"/proc/{pid}/comm").strip(): it.state for pid in pids if (it := procfs.stat(pid))
        }

    def remove(self):
        self.first.kill()
        self.first.communicate()
        for stream in self.streams:
            stream.process.wait()
        eventually(lambda: not (left := procfs.stat(self.pid)) or left.state == "Z")


class Watcher:
    def __init__(self):
        self.problem, self.reconnections = None, 0
        self.may_go_on, self.is_catching_up = asyncio.Event(), False
        self.may_go_on.set()

    def disconnected(self, why):
        self.problem = why

    async def before_reconnecting(self):
        self.is_catching_up = True
        await self.may_go_on.wait()

    def reconnected(self):
        self.problem, self.is_catching_up = None, False
        self.reconnections += 1


@contextlib.asynccontextmanager
async def started(script, *, timeout=600, size=None, mounts=()):
    """Yields the containers, the sandbox in which the script runs, and its watcher."""
    with contextlib.ExitStack() as stack:
        stack.callback((nearby := Nearby(timeout)).remove)
        environment = {"PATH": "/usr/bin:/bin"}
        plan = Plan("far", ("bash", "-c", script), Path("/"), environment, mounts=mounts)
        layout = RemoteLayout("image", 0, Limits(), 600, (), {}, {})
        sandbox = RemoteSandbox(nearby, layout, ImageFacts(sys.executable, "", {}, {}, ""), plan, size)
        try:
            await sandbox.configure({}, {})
            watcher = sandbox.connection_watcher = Watcher()
            await sandbox.start()
            yield nearby, sandbox, watcher
        finally:
            await sandbox.close()
            for stream in sandbox.process.streams:
                os.close(stream)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
