"""Servers on loopback that stand for remote ones. Each listens once made, and stops when its `with` ends.

authority = Authority(tmp_path)
with HttpServer(lambda request: Reply(b"hi"), tls=authority) as server:
    person.sh("curl https://a.test", *server.allow("a.test"), env=authority.environment)
    assert server.requests[0].headers["host"] == "a.test"
"""

import contextlib
import datetime
import http.server
import ipaddress
import json
import socket
import ssl
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    """A private CA. `environment` makes the host trust it."""

    def __init__(self, folder):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string("CN=Test CA")
        self._contexts = {}
        self._folder = Path(tempfile.mkdtemp(prefix="ca-", dir=folder))
        self.path = self._folder / "ca.pem"
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.path.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(True, None), usage))
        self.environment = {"SSL_CERT_FILE": str(self.path)}

    def _sign(self, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def context(self, name=None):
        """A server's context for `name`. Without one it has a certificate for whatever a client asks for."""
        if name not in self._contexts:
            key = ec.generate_private_key(ec.SECP256R1())
            names = [x509.DNSName(name or "localhost")]
            names += [] if name else [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
            subject = x509.Name.from_rfc4514_string("CN=Test server")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile(dir=self._folder, buffering=0) as file:
                file.write(self._sign(subject, key, x509.SubjectAlternativeName(names)))
                form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
                file.write(key.private_bytes(*form, serialization.NoEncryption()))
                context.load_cert_chain(file.name)
            if name is None:
                context.sni_callback = lambda link, asked, _: setattr(link, "context", self.context(asked))
            self._contexts[name] = context
        return self._contexts[name]


class TcpServer:
    """Calls `serve(connection)` in a thread for each connection. `tls` is an Authority or an SSLContext."""

    def __init__(self, serve, *, tls=None, address="127.0.0.1", port=0):
        self._serve = serve
        self._tls = tls.context() if isinstance(tls, Authority) else tls
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, port), family=family, backlog=2048)
        self._open = set()
        self.address, self.port = self._listener.getsockname()[:2]
        self.accepted = 0
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def open(self):
        """How many connections are being served."""
        return len(self._open)

    def pin(self, host):
        """The value of a `--resolve` that leads `host` here."""
        return f"{host}={self.address}:{self.port}"

    def allow(self, host):
        """The flags that allow `host` and lead it here."""
        return "--allow", host, "--resolve", self.pin(host)

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    connection = self._tls.wrap_socket(connection, True, do_handshake_on_connect=False)
                self.accepted += 1
                self._open.add(connection)
                threading.Thread(target=self._run, args=(connection,), daemon=True).start()

    def _run(self, connection):
        try:
            with contextlib.suppress(OSError), connection:
                self._serve(connection)
        finally:
            self._open.discard(connection)

    def close(self):
        for each in (self._listener, *self._open.copy()):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class EchoServer(TcpServer):
    """Says `greeting`, then sends back whatever it gets."""

    def __init__(self, greeting=b"", **options):
        def echo(connection):
            connection.sendall(greeting)
            while data := connection.recv(65536):
                connection.sendall(data)

        super().__init__(echo, **options)


@dataclass
class Request:
    method: str
    path: str  # with its query
    headers: Message  # any letter case; None for one that is missing
    body: bytes
    connection: socket.socket  # for a handler that takes it over and returns None

    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: bytes | Iterable[bytes] = b""  # the pieces of an iterable are sent as they are made
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, value, status=200):
        return cls(json.dumps(value).encode(), status, {"Content-Type": "application/json"})

    @classmethod
    def events(cls, pieces):
        """Server-sent events, each piece already framed."""
        return cls(pieces, headers={"Content-Type": "text/event-stream"})


class HttpServer(TcpServer):
    """HTTP/1.1, over TLS if `tls` is given. `handle(request)` returns a Reply. `requests` keeps them all."""

    def __init__(self, handle=lambda request: Reply(b"hello\n"), **options):
        self.handle = handle
        self.requests = []
        super().__init__(lambda connection: _Handler(connection, ("", 0), self), **options)

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://{self.address}:{self.port}"


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _answer(self):
        request = Request(self.command, self.path, self.headers, self._read_body(), self.connection)
        self.server.requests.append(request)
        if (reply := self.server.handle(request)) is None:
            self.close_connection = True
            return
        whole = isinstance(reply.body, bytes)
        framing = {"Content-Length": str(len(reply.body))} if whole else {"Transfer-Encoding": "chunked"}
        self.send_response(reply.status)
        for name, value in (framing | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if whole:
            self.wfile.write(reply.body)
            return
        for piece in filter(None, reply.body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    do_CONNECT = do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _answer
