"""From a session whose files are ready to its sandbox."""

import os

from containment.inside.channel import Channel
from containment.loading import importing
from containment.sandbox.base import TerminalSize
from containment.session import planning
from containment.session.attachment import Ending
from containment.session.preparing import Ready
from containment.session.start_request import StartRequest


def build_and_run(request: StartRequest, ready: Ready, front: Channel) -> Ending:
    """The event loop, the certificates and the gateway load while the sandbox starts."""
    folder, project = ready.locked.folder, ready.locked.workspace.mounts(request.policy.read_only)
    plan = planning.make_plan(folder, request.policy, ready.found, request.checkout, project)
    creating = ready.backend.create(plan, request.size and TerminalSize(*request.size), folder.scratch)

    async def run() -> Ending:
        starting = loop.create_task(creating)
        await asyncio.sleep(0)
        try:
            with importing():
                from containment.gateway.authority import Authority
                from containment.session.supervisor import Supervisor

                authority = Authority(os.environ, ready.found.provisions.java_roots)
        except Exception:
            await (await starting).close()  # before its files are deleted
            raise
        sandbox = await starting
        return await Supervisor(request, ready, front).run(plan, sandbox, authority)

    with importing():
        import asyncio

        import uvloop
    loop = uvloop.new_event_loop()
    # Not `uvloop.run`, which would wait for a thread that is still looking up a name.
    return loop.run_until_complete(run())
