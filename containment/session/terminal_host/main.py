"""The terminal host's entry point. Its standard input is a socket to the process that started it."""

import asyncio
import gc
import os
import socket
from pathlib import Path

from containment.errors import log_fault
from containment.inside.channel import Channel
from containment.session.messages import from_supervisor
from containment.session.terminal_host import messages
from containment.session.terminal_host.host import TerminalHost


def main() -> None:
    gc.freeze()
    starter = Channel(socket.socket(fileno=0), messages.TO_NEW_HOST, limit=messages.MAX_LINE_BYTES)
    if isinstance(order := starter.receive(), messages.TakeOver):  # or else the session did not start
        starter.schema = messages.TO_HOST
        asyncio.run(_serve(order, starter))


async def _serve(order: messages.TakeOver, starter: Channel) -> None:
    faults = Path(os.fsdecode(order.faults))
    asyncio.get_running_loop().set_exception_handler(lambda _, fault: log_fault(faults, fault))
    channel, pty, listener = starter.take_descriptors(3)
    supervisor = Channel(socket.socket(fileno=channel), from_supervisor())
    await TerminalHost(order, supervisor, pty, socket.socket(fileno=listener)).run(starter)
