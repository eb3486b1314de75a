"""The session's certificate authority, with which the gateway terminates TLS. Its key is never stored.

The command cannot start until it trusts this CA, and not importing `cryptography.x509` saves 25 ms of that
320 ms start. So the library makes the keys and signatures, and the two kinds of certificate are encoded here.
"""

import base64
import functools
import hashlib
import ipaddress
import json
import os
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from containment.gateway.trust import host_roots
from containment.host import keystores
from containment.host.certificates import AUTHORITY_NAME, BROWSER_POLICY, KEYSTORE, SESSION_CA
from containment.policy.hosts import is_address
from containment.policy.plan import CA_BUNDLE

_CACHED_HOSTS = 256
_DAY = 86_400

# DER's tags, and the fixed parts of a certificate (RFC 5280, RFC 5480).
_INTEGER, _BITS, _OCTETS, _UTF8, _UTC_TIME, _SEQUENCE, _SET = 0x02, 0x03, 0x04, 0x0C, 0x17, 0x30, 0x31
_KEY_IDENTIFIER, _DNS_NAME, _IP_ADDRESS, _EXTENSIONS = 0x80, 0x82, 0x87, 0xA3
_TRUE = bytes.fromhex("0101ff")
_VERSION_3 = bytes.fromhex("a003 020102")
_COMMON_NAME = bytes.fromhex("0603 550403")
_ECDSA_WITH_SHA256 = bytes.fromhex("300a 0608 2a8648ce3d040302")
_P256_KEY = bytes.fromhex("3013 0607 2a8648ce3d0201 0608 2a8648ce3d030107")
_CA_OF_LEAVES = bytes.fromhex("3006 0101ff 020100")
_SIGNS_CERTIFICATES = bytes.fromhex("0302 0106")
_FOR_SERVERS = bytes.fromhex("300a 0608 2b06010505070301")
# Extensions, by the last number of 2.5.29.N.
_SUBJECT_KEY, _KEY_USAGE, _OTHER_NAMES, _CONSTRAINTS, _ISSUER_KEY, _PURPOSE = 14, 15, 17, 19, 35, 37


class Authority:
    def __init__(self, environment: Mapping[str, str], java_roots: Mapping[bytes, str] | None = None) -> None:
        self._java_roots = java_roots or {}
        # The gateway trusts these too, since it now makes the connections that Java made.
        added = (root for root, alias in self._java_roots.items() if keystores.is_added(alias))
        self.added_roots = [ssl.DER_cert_to_PEM_cert(root).encode() for root in added]
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.certificate = self._sign(
            AUTHORITY_NAME,
            self._key,
            _extension(_CONSTRAINTS, _CA_OF_LEAVES, critical=True),
            _extension(_KEY_USAGE, _SIGNS_CERTIFICATES, critical=True),
        )
        self._roots = [*host_roots(environment, thorough=False), self.certificate]
        self.bundle = b"".join(self._roots)  # what a sandbox trusts, as PEM
        self.context_for = functools.lru_cache(_CACHED_HOSTS)(self._make_context)

    def write_trust(self, folder: Path) -> None:
        """Write the sandbox's trusted roots into `folder`, in each format that its programs read."""
        (folder / CA_BUNDLE.name).write_bytes(self.bundle)
        (folder / SESSION_CA.name).write_bytes(self.certificate)
        java_roots = [*map(_as_der, self._roots), *self._java_roots]
        (folder / KEYSTORE.name).write_bytes(keystores.to_jks(java_roots))
        policy = {"CACertificates": [base64.b64encode(_as_der(self.certificate)).decode()]}
        (folder / BROWSER_POLICY.name).write_text(json.dumps(policy))

    def _sign(self, subject: str, key: ec.EllipticCurvePrivateKey, *extensions: bytes) -> bytes:
        identifiers = (
            _extension(_SUBJECT_KEY, _der(_OCTETS, _identifier(key))),
            _extension(_ISSUER_KEY, _der(_SEQUENCE, _der(_KEY_IDENTIFIER, _identifier(self._key)))),
        )
        content = _der(
            _SEQUENCE,
            _VERSION_3,
            _der(_INTEGER, b"\1", os.urandom(15)),  # the serial number
            _ECDSA_WITH_SHA256,
            _name(AUTHORITY_NAME),
            _der(_SEQUENCE, _in_days(-1), _in_days(365)),  # a guest's clock may be behind
            _name(subject),
            _der(_SEQUENCE, _P256_KEY, _der(_BITS, b"\0", _point(key))),
            _der(_EXTENSIONS, _der(_SEQUENCE, *identifiers, *extensions)),
        )
        signature = _der(_BITS, b"\0", self._key.sign(content, ec.ECDSA(SHA256())))
        return ssl.DER_cert_to_PEM_cert(_der(_SEQUENCE, content, _ECDSA_WITH_SHA256, signature)).encode()

    def _make_context(self, host: str) -> ssl.SSLContext:
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        key = ec.generate_private_key(ec.SECP256R1())
        if is_address(host):
            name = _der(_IP_ADDRESS, ipaddress.ip_address(host).packed)
        else:
            name = _der(_DNS_NAME, host.encode())
        names = _extension(_OTHER_NAMES, _der(_SEQUENCE, name))
        certificate = self._sign(host[:64], key, names, _extension(_PURPOSE, _FOR_SERVERS))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        with _as_file(certificate) as certificate_file, _as_file(private) as key_file:
            context.load_cert_chain(certificate_file, key_file)
        return context


def _as_der(certificate: bytes) -> bytes:
    """Convert PEM to DER. A damaged certificate gives no bytes."""
    try:
        return base64.b64decode(certificate.split(b"-----")[2])
    except ValueError:
        return b""


def _der(tag: int, *parts: bytes) -> bytes:
    size = len(content := b"".join(parts))
    length = size.to_bytes(1 if size < 256 else 2)
    return bytes([tag] if size < 128 else [tag, 0x80 + len(length)]) + length + content


def _extension(number: int, value: bytes, *, critical: bool = False) -> bytes:
    return _der(_SEQUENCE, b"\x06\x03\x55\x1d%c" % number, _TRUE if critical else b"", _der(_OCTETS, value))


def _name(text: str) -> bytes:
    return _der(_SEQUENCE, _der(_SET, _der(_SEQUENCE, _COMMON_NAME, _der(_UTF8, text.encode()))))


def _in_days(days: int) -> bytes:
    return _der(_UTC_TIME, time.strftime("%y%m%d%H%M%SZ", time.gmtime(time.time() + days * _DAY)).encode())


def _point(key: ec.EllipticCurvePrivateKey) -> bytes:
    numbers = key.public_key().public_numbers()
    return b"\4" + numbers.x.to_bytes(32) + numbers.y.to_bytes(32)


def _identifier(key: ec.EllipticCurvePrivateKey) -> bytes:
    return hashlib.sha256(_point(key)).digest()[:20]


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """A path that reads as `content`. `ssl` loads only from paths, and a pipe keeps the key off the disk."""
    readable, writable = os.pipe()
    with open(readable, "rb"):
        with open(writable, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{readable}"
