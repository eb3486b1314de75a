"""A minimal event loop for the relay. Not importing asyncio saves 100 ms of a 650 ms start under gVisor."""

import select
from collections.abc import Callable


class EpollLoop:
    def __init__(self) -> None:
        self._poll = select.epoll()  # `poll` would fail once the agent lowered our limit of open files
        self._callbacks: dict[int, dict[int, Callable[[], None]]] = {}

    def add_reader(self, descriptor: int, callback: Callable[[], None]) -> None:
        self._add(descriptor, select.EPOLLIN, callback)

    def add_writer(self, descriptor: int, callback: Callable[[], None]) -> None:
        self._add(descriptor, select.EPOLLOUT, callback)

    def remove_reader(self, descriptor: int) -> None:
        self._remove(descriptor, select.EPOLLIN)

    def remove_writer(self, descriptor: int) -> None:
        self._remove(descriptor, select.EPOLLOUT)

    def run_once(self, timeout: float | None = None) -> None:
        for descriptor, events in self._poll.poll(timeout):
            for event in (select.EPOLLIN, select.EPOLLOUT):
                is_due = events & (event | select.EPOLLHUP | select.EPOLLERR)
                if is_due and (callback := self._callbacks.get(descriptor, {}).get(event)):
                    callback()

    def _add(self, descriptor: int, event: int, callback: Callable[[], None]) -> None:
        change = self._poll.modify if descriptor in self._callbacks else self._poll.register
        self._callbacks.setdefault(descriptor, {})[event] = callback
        change(descriptor, sum(self._callbacks[descriptor]))

    def _remove(self, descriptor: int, event: int) -> None:
        if not self._callbacks.get(descriptor, {}).pop(event, None):
            return
        if self._callbacks[descriptor]:
            self._poll.modify(descriptor, sum(self._callbacks[descriptor]))
        else:
            del self._callbacks[descriptor]
            self._poll.unregister(descriptor)
