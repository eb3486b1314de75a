"""Tells the gateway's owner which model calls are under way, and how the last one ended."""

from collections.abc import Callable


class ModelCalls:
    """The calls in flight. On a WebSocket, each response is one call. `on_change` runs on the loop."""

    def __init__(self) -> None:
        self.in_flight = 0
        # Whether the reply that ended last asks for a tool, so that the agent's turn goes on.
        self.ended_with_tool_call = False
        self.on_change: Callable[[], None] = lambda: None

    def begin(self) -> None:
        self.in_flight += 1
        self.on_change()

    def end(self, *, with_tool_call: bool) -> None:
        self.in_flight -= 1
        self.ended_with_tool_call = with_tool_call
        self.on_change()
