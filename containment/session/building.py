"""From a session whose files are ready to its sandbox."""

import importlib

from containment.gateway.authority import Authority
from containment.inside.channel import Channel
from containment.loading import importing
from containment.sandbox.base import TerminalSize
from containment.session import planning
from containment.session.attachment import Ending
from containment.session.order import Order
from containment.session.preparing import Ready


def build_and_run(order: Order, ready: Ready, authority: Authority, front: Channel) -> Ending:
    """The event loop and the gateway load while the sandbox starts."""
    folder, project = ready.keeper.folder, ready.keeper.workspace.mounts(order.policy.read_only)
    plan = planning.make_plan(folder, order.policy, ready.found, order.checkout, project, authority.bundle)
    creating = ready.backend.create(plan, order.size and TerminalSize(*order.size), folder.scratch)

    async def run() -> Ending:
        loop.call_soon(importlib.import_module, "containment.session.supervisor")
        sandbox = await creating
        from containment.session.supervisor import Supervisor

        return await Supervisor(order, ready, front).run(plan, sandbox, authority)

    with importing():
        import uvloop
    loop = uvloop.new_event_loop()
    # Not `uvloop.run`, which would wait for a thread that is still looking up a name.
    return loop.run_until_complete(run())
