"""Downloads that nobody reads hold little memory, and one that is read still gets large buffers."""

import asyncio
import fcntl
import select
import socket
import struct
import termios

import pytest

from containment.gateway import buffers, limits
from containment.gateway.streams import SocketStream
from tests.support.gateway import allow

DOWNLOADS = 20


def queued(link, which):
    return struct.unpack("i", fcntl.ioctl(link, which, bytes(4)))[0]


class Download:
    """Both ends of a tunnel, which tell how much lies between them."""

    def __init__(self, rig, listener):
        self.near = rig.tunnel(f"127.0.0.1:{listener.getsockname()[1]}")
        self.near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)  # as in a sandbox
        self.near.sendall(b"\0")
        self.far = listener.accept()[0]
        self.far.setblocking(False)
        self.unread = 0

    def push(self):
        self.unread += self.far.send(bytes(65536))

    def read(self, size):
        while size > 0:
            readable, writable, _ = select.select([self.near], [self.far], [], 60)
            assert readable or writable
            if writable:
                self.push()
            if readable:
                got = len(self.near.recv(65536))
                size, self.unread = size - got, self.unread - got

    @property
    def in_gateway(self):
        return self.unread - queued(self.far, termios.TIOCOUTQ) - queued(self.near, termios.FIONREAD)


@pytest.fixture
def download(start, monkeypatch):
    monkeypatch.setattr(buffers, "_shares", {})
    made = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        rig = start(allow(f"127.0.0.1:{listener.getsockname()[1]}", vouched=True))
        yield lambda: made.append(Download(rig, listener)) or made[-1]
        for each in made:
            each.far.close()


def stall(downloads):
    by_socket = {each.far: each for each in downloads}
    while writable := select.select([], list(by_socket), [], 1)[1]:
        for link in writable:
            by_socket[link].push()


@pytest.mark.parametrize("first", [0, 3_000_000])
def test_stalled_downloads_hold_little_each_and_a_fixed_amount_together(download, monkeypatch, first):
    monkeypatch.setattr(limits, "BUFFER_BYTES", 8 << 20)
    downloads = [download() for _ in range(DOWNLOADS)]
    for each in downloads:
        each.read(first)
    stall(downloads)
    held = sorted(each.in_gateway for each in downloads)
    assert 0 < held[DOWNLOADS // 2] < 200_000
    assert sum(held) < DOWNLOADS * 200_000 + limits.BUFFER_BYTES
    downloads[0].read(3_000_000)


def test_a_download_that_is_read_gets_a_share_beside_stalled_ones(download):
    stall([download() for _ in range(DOWNLOADS)])
    (fast := download()).read(3_000_000)
    stall([fast])
    assert fast.in_gateway > 300_000


def test_a_share_comes_back_from_a_socket_that_is_closed_or_idle_but_not_from_a_full_one(monkeypatch):
    monkeypatch.setattr(limits, "BUFFER_BYTES", 3 << 20)
    monkeypatch.setattr(buffers, "_IDLE_SECONDS", -1)

    def earns_a_share(link):
        buffers.count_read(link, 1 << 20)
        return buffers.read_size(link, 1 << 20) > buffers.SMALL_READ

    a, b = socket.socketpair()
    with a, b:
        a.setblocking(False)
        b.setblocking(False)
        assert earns_a_share(a)
        b.send(b"x")
        assert not earns_a_share(b)
        a.recv(1)
        assert earns_a_share(b)
        b.close()
        assert earns_a_share(a)


def test_a_stream_may_queue_much_only_while_it_is_written_in_large_pieces():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as link,
        listener.accept()[0],
    ):
        link.setblocking(False)
        buffers.cap(link)
        stream = SocketStream(link)

        def may_queue_after(*sizes):
            for size in sizes:
                asyncio.run(asyncio.wait_for(stream.write(bytes(size)), 60))
            return link.getsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT)

        assert may_queue_after(100) == 16 * 1024
        assert may_queue_after(40_000) == 1024 * 1024
        assert may_queue_after(100, 100) == 1024 * 1024
        assert may_queue_after(*[100] * 20) == 16 * 1024


@pytest.mark.both_users
def test_a_sandboxs_own_sockets_start_small_and_the_hosts_stay_as_they_were(person):
    show = "cat /proc/sys/net/ipv4/tcp_rmem"
    before = person.call(*show.split()).stdout
    assert person.sh(show).stdout.split() == ["4096", "65536", "131072"]
    assert person.call(*show.split()).stdout == before
