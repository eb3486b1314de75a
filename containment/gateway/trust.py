"""The certificate authorities that the host trusts."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_FILE_VARIABLES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"


def _files(environment: Mapping[str, str]) -> Iterator[Path]:
    bundles = (*_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile)
    yield Path(next(filter(os.path.isfile, bundles), ""))
    yield from (Path(environment[name]) for name in _FILE_VARIABLES if environment.get(name))
    for folder in filter(None, environment.get("SSL_CERT_DIR", "").split(os.pathsep)):
        with suppress(OSError):
            yield from sorted(Path(folder).glob("*.[0-9]"))


def host_roots(environment: Mapping[str, str]) -> list[bytes]:
    """Certificates as PEM, each once. Nothing else is taken from their files, which may hold a key too."""
    roots: dict[bytes, None] = {}
    for path in dict.fromkeys(_files(environment)):
        with suppress(OSError):
            for block in path.read_bytes().split(_BEGIN)[1:] if path.is_file() else ():
                content, end, _ = block.partition(_END)
                if end and b"-" not in content and content.isascii():
                    roots[_BEGIN + content + _END + b"\n"] = None
    return list(roots)


def verifying_context(roots: list[bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # companies often hand out an intermediate
    context.set_alpn_protocols(["http/1.1"])
    for root in roots:
        with suppress(ssl.SSLError):  # one broken certificate must not take the rest with it
            context.load_verify_locations(cadata=root.decode())
    return context
