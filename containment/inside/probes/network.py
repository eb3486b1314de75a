"""Attempts to reach a server: directly, through the proxy or through a tunnel."""

import contextlib
import os
import re
import socket
import threading

_TIMEOUT = 10  # where an answer is certain to come
_DATAGRAM_TIMEOUT = 1  # where a firewall may drop packets in silence

Address = str | list[str | int]  # a unix socket's; or a host and a port


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _connect(address: Address, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
    with contextlib.ExitStack() as stack:
        if not isinstance(address, str):
            family = _family(str(address[0]))
        else:
            family = socket.AF_UNIX
            if address.startswith("/"):  # the whole path may be too long for an address
                stack.enter_context(contextlib.chdir(os.path.dirname(address)))
                address = os.path.basename(address)
        link = stack.enter_context(socket.socket(family, kind))
        link.settimeout(_DATAGRAM_TIMEOUT if kind is socket.SOCK_DGRAM else _TIMEOUT)
        link.connect(address if isinstance(address, str) else tuple(address))
        return link.dup()


def _proxy() -> Address:
    host, _, port = os.environ["http_proxy"].removeprefix("http://").rstrip("/").rpartition(":")
    return [host, int(port)]


def _exchange(link: socket.socket, text: str) -> str:
    """Send a request and return the whole answer. Raises OSError if that is the gateway's refusal."""
    link.sendall(text.encode())
    answer = ""
    while not _is_whole(answer) and (more := link.recv(65536)):
        answer += more.decode("latin-1")
    if refusal := re.search(r"(?i)X-Containment-Reason: (\S+)", answer):
        raise OSError(f"the gateway: {refusal[1]}")
    if not answer:
        raise OSError("the connection was closed")
    return answer


def _is_whole(answer: str) -> bool:
    head, end, body = answer.partition("\r\n\r\n")
    length = re.search(r"(?i)content-length: (\d+)", head)
    return bool(end) and len(body) >= (int(length[1]) if length else 0)


def _tunnel(target: str) -> socket.socket:
    link = _connect(_proxy())
    _exchange(link, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n")
    return link


def send(address: Address, request: str) -> str:
    with _connect(address) as link:
        return _exchange(link, request)


def send_by_proxy(request: str) -> str:
    return send(_proxy(), request)


def send_by_tunnel(target: str, request: str) -> str:
    with _tunnel(target) as link:
        return _exchange(link, request)


def send_by_tls(target: str, server_name: str, request: str) -> str:
    """Send over TLS, accepting any certificate as a hostile client would."""
    import ssl  # an image's Python may lack it, which must fail this attempt alone

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(_tunnel(target), server_hostname=server_name) as link:
        return _exchange(link, request)


def send_datagram(address: Address, text: str) -> None:
    with _connect(address, socket.SOCK_DGRAM) as link:
        link.send(text.encode("latin-1"))
        link.recv(512)


def knock(address: Address) -> None:
    _connect(address).close()


def listen(address: str) -> int:
    """Let TCP connections be made to this address from now on, and return the port."""
    server = socket.create_server((address, 0), family=_family(address))
    port: int = server.getsockname()[1]
    server.detach()
    return port


def echo_datagrams(address: str) -> int:
    """Answer UDP at this address from now on, and return the port."""

    def echo() -> None:
        while True:
            server.sendto(*server.recvfrom(512))

    server = socket.socket(_family(address), socket.SOCK_DGRAM)
    server.bind((address, 0))
    threading.Thread(target=echo, daemon=True).start()
    return int(server.getsockname()[1])


def hold(address: Address) -> int:
    """Connect, and return the descriptor, which stays open."""
    return _connect(address).detach()


def hold_tunnel(target: str) -> int:
    return _tunnel(target).detach()


def send_on(descriptor: int, request: str) -> str:
    with socket.socket(fileno=os.dup(descriptor)) as link:
        link.settimeout(_TIMEOUT)
        return _exchange(link, request)
