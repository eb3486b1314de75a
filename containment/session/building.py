"""From a session whose files are ready to its sandbox."""

import asyncio
import importlib

from containment.gateway.authority import Authority
from containment.inside.channel import Channel
from containment.sandbox.base import TerminalSize
from containment.session import planning
from containment.session.attachment import Ending
from containment.session.order import Order
from containment.session.preparing import Ready


async def build_and_run(order: Order, ready: Ready, authority: Authority, front: Channel) -> Ending:
    folder, project = ready.keeper.folder, ready.keeper.workspace.mounts(order.policy.read_only)
    plan = planning.make_plan(folder, order.policy, ready.found, order.checkout, project, authority.bundle)
    # It loads while the sandbox starts.
    asyncio.get_running_loop().call_soon(importlib.import_module, "containment.session.supervisor")
    sandbox = await ready.backend.create(plan, order.size and TerminalSize(*order.size), folder.scratch)
    from containment.session.supervisor import Supervisor

    return await Supervisor(order, ready, front).run(plan, sandbox, authority)
