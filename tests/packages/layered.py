"""A sandbox of any backend with no session around it, and folders to show in it as layers."""

import asyncio
import os
import subprocess
from pathlib import Path

from containment.host import system
from containment.policy.plan import GRANTS, Access, Mount, Plan
from containment.policy.policy import Policy
from containment.sandbox.async_channel import readable
from containment.sandbox.choice import backend_named
from tests.backends.vm import kernel
from tests.support.box import Box, Said

# The main command, which stands for the agent. It runs each line itself, with no new process.
_AGENT = 'while read -r line; do eval "$line" 2>&1 </dev/null; printf "\\n@@ %s\\n" $?; done'


def make_layer(folder, files):
    """A file's content is text, or bytes, or a Path for a link. All are executable."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            path.chmod(0o755)
    return folder


def compiled(source, *flags):
    command = ["gcc", "-x", "c", "-", "-o", "/dev/stdout", *flags]
    with open(os.memfd_create("program"), "rb") as output:
        subprocess.run(command, input=source.encode(), stdout=output, check=True)
        output.seek(0)
        return output.read()


class Layered:
    def __init__(self, folder, backend, *, mounts=(), without=(), image=None, links=None):
        for name in ("grants", "work"):
            (folder / name).mkdir(parents=True)
        base = system.system(without)
        own = [Mount(folder / "grants", GRANTS), Mount(folder / "work", Path("/work"), Access.WRITE)]
        plan = Plan(
            name="layered",
            command=("sh", "-c", _AGENT),
            directory=Path("/work"),
            environment={"PATH": os.pathsep.join(system.SYSTEM_PATH)},
            system=tuple(base.mounts),
            mounts=(*system.runtime().mounts, *own, *mounts),
            links=base.links | (links or {}),
            files=system.identity_files(),
            image=image,
        )
        policy = Policy(image=image, kernel=str(kernel()) if backend == "vm" else None)
        self.folder, self._runner = folder, asyncio.Runner()
        self.sandbox = self.wait(backend_named(backend, policy).create(plan, None, folder / "scratch"))
        self.wait(self.sandbox.start())

    def wait(self, coroutine):
        return self._runner.run(coroutine)

    def show(self, *layers):
        self.wait(self.sandbox.show_layers(layers))

    def sh(self, line):
        stdin, stdout, _ = self.sandbox.process.streams
        os.write(stdin, f"{line}\n".encode())
        said = ""
        while "\n@@ " not in said or not said.endswith("\n"):
            self.wait(readable(stdout))
            more = os.read(stdout, 1 << 16)
            assert more, f"the agent ended: {said}"
            said += more.decode()
        text, _, status = said.rpartition("\n@@ ")
        return Said(int(status), text.strip())

    ok, fails = Box.ok, Box.fails

    def close(self):
        self.wait(self.sandbox.close())
        for stream in self.sandbox.process.streams:
            os.close(stream)
        self._runner.close()
