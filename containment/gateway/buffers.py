"""Caps the kernel memory that a session's sockets hold, while letting a few of them run at full speed.

Left alone, Linux grows the buffers of a stalled connection to many megabytes. Here each socket has small,
fixed ones, unless it has a share of `limits.BUFFER_BYTES`, within which the kernel tunes it as usual. The
first few get a share at once, and others by moving data. 1,000 stalled downloads then hold under 300 MB, and
a fast one loses about a tenth of its speed. A process serves one session, so the shares are module state.
"""

import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet

from containment.gateway import limits

SMALL_READ = 8 * 1024
# Without it, Linux adds to its last unsent packet, up to 64 KiB, whatever the limit on unsent bytes.
SEND_FLAGS = socket.MSG_EOR if sys.platform == "linux" else 0
_USUAL_BUFFER = 128 * 1024
_FEW = 64  # connections that get the usual buffer; the further ones get a small one
_SMALL_BUFFER = 32 * 1024
_SEGMENT = 4096
_UNSENT = 16 * 1024
_FAST_UNSENT = 1024 * 1024  # a quarter of this costs a download with TLS a third of its speed
_WAITING = _FAST_UNSENT + 512 * 1024  # of a share: what has been read and waits for its sink, or in a pipe
_FIRST_BUFFER = 1024 * 1024
_FIRST_SHARE = _FIRST_BUFFER + _WAITING
_STEP = 256 * 1024  # more than the small buffers on the way hold, so the far end has been reading
_IDLE_SECONDS = 2.0
_TCP_WINDOW_CLAMP = 10
_SO_BUF_LOCK = 72  # since Linux 5.14; before that, a share has a fixed size


@dataclass
class _Share:
    """One socket's part of the buffer budget, and when it last moved data."""

    size: int
    used: float


_dialled: WeakSet[socket.socket] = WeakSet()
_progress: WeakKeyDictionary[socket.socket, int] = WeakKeyDictionary()
_shares: dict[socket.socket, _Share] = {}


def prepare(sock: socket.socket) -> None:
    """Size a socket's buffer before it connects. Shrinking it later would drop data already in flight."""
    _dialled.add(sock)
    if _has_room(_FIRST_SHARE + limits.BUFFER_BYTES // 2, now := time.monotonic()):
        _shares[sock] = _Share(_FIRST_SHARE, now)  # half of the budget is given out up front
        return
    with suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT)  # on loopback it would be 64 KiB
        if len(_dialled) > _FEW:
            _unlock(sock)  # where this fails, a size set now would be the largest window forever
            _set_receive_buffer(sock, _SMALL_BUFFER)
            _unlock(sock)


def cap(sock: socket.socket) -> None:
    """Stop the buffers of a connected socket from growing."""
    with suppress(OSError):  # the peer may have gone already
        if sock.family == socket.AF_UNIX:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _UNSENT)
            return
        limit_unsent(sock, is_fast=False)
        if sock in _shares:
            return
        size = min(sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF), _USUAL_BUFFER)
        if sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) > _SEGMENT:
            size = 2 * _USUAL_BUFFER  # a sender waits for a timer whenever its segment exceeds the window
        _set_receive_buffer(sock, size)


def limit_unsent(sock: socket.socket, *, is_fast: bool) -> None:
    """Limit the bytes queued for sending. `is_fast` allows more, while the source socket has a share."""
    with suppress(OSError):  # not SO_SNDBUF, which also limits what is under way to a distant peer
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _FAST_UNSENT if is_fast else _UNSENT)


def read_size(sock: socket.socket, wanted: int) -> int:
    """How much to read at once. What was read is held until the other side takes it."""
    return wanted if sock in _shares else min(wanted, SMALL_READ)


def count_read(sock: socket.socket, size: int) -> None:
    """Count bytes read, which earn a share. A buffer that the kernel grows past the budget is cut back."""
    if (progress := _progress.get(sock, 0) + size) < _STEP:
        _progress[sock] = progress
        return
    _progress[sock] = 0
    now, share = time.monotonic(), _shares.get(sock)
    if share:
        share.used = now
        tuned = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) + _WAITING
        if tuned <= share.size:
            return
        quarter = limits.BUFFER_BYTES // 4  # the most for one share, and what growth leaves for new ones
        if tuned <= quarter and _has_room(tuned - share.size + quarter, now):
            share.size = tuned
        else:
            _set_receive_buffer(sock, share.size - _WAITING)
    elif _has_room(_FIRST_SHARE, now):
        _shares[sock] = _Share(_FIRST_SHARE, now)
        _set_receive_buffer(sock, _FIRST_BUFFER)
        with suppress(OSError):  # the window has followed the small buffer down, and would stay there
            sock.setsockopt(socket.IPPROTO_TCP, _TCP_WINDOW_CLAMP, _FIRST_BUFFER)
            _unlock(sock)


def _has_room(size: int, now: float) -> bool:
    """Whether `size` fits the budget, after reclaiming from closed sockets and, if need be, idle ones."""
    is_short = _taken() + size > limits.BUFFER_BYTES
    for sock, share in tuple(_shares.items()):
        if sock.fileno() < 0:
            del _shares[sock]
        elif is_short and now - share.used > _IDLE_SECONDS:
            share.used = now
            if _is_empty(sock):
                del _shares[sock]
                cap(sock)
    return _taken() + size <= limits.BUFFER_BYTES


def _taken() -> int:
    return sum(share.size for share in _shares.values())


def _is_empty(sock: socket.socket) -> bool:
    try:
        return not sock.recv(1, socket.MSG_PEEK)
    except OSError:
        return True


def _set_receive_buffer(sock: socket.socket, size: int) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size // 2)  # the kernel doubles it


def _unlock(sock: socket.socket) -> None:
    """Let the kernel tune the buffer again, from the size that was set."""
    sock.setsockopt(socket.SOL_SOCKET, _SO_BUF_LOCK, 0)
