"""Reads and writes the trusted certificates of Java keystores. Private keys in them are never taken."""

import contextlib
import hashlib
import io
import struct
import warnings
from collections.abc import Iterable

DEFAULT_PASSWORD = "changeit"

# JKS, which every Java reads. `cryptography` has only PKCS#12, and loading that adds 25 ms to a 320 ms start.
_HEAD = bytes.fromhex("feedfeed 00000002")
_KEY, _TRUSTED = 1, 2
_DIGEST_SALT = b"Mighty Aphrodite"


def is_added(alias: str) -> bool:
    """Whether the person added this certificate, rather than the JDK's maker or the system."""
    return not alias.endswith(" [jdk]") and not alias.startswith("debian:")


def to_jks(certificates: Iterable[bytes]) -> bytes:
    """A JKS keystore of these DER certificates. Truncated ones are skipped, or Java would refuse it all."""
    sequences = (it for it in dict.fromkeys(certificates) if it[:2] == b"\x30\x82")
    whole = [it for it in sequences if 4 + int.from_bytes(it[2:4]) == len(it)]
    entries = (
        struct.pack(">IH9sQH5sI", _TRUSTED, 9, b"root-%04d" % number, 0, 5, b"X.509", len(it)) + it
        for number, it in enumerate(whole)
    )
    content = _HEAD + len(whole).to_bytes(4) + b"".join(entries)
    signed = DEFAULT_PASSWORD.encode("utf-16-be") + _DIGEST_SALT + content
    return content + hashlib.sha1(signed, usedforsecurity=False).digest()


def trusted_certificates(content: bytes, password: str = DEFAULT_PASSWORD) -> dict[bytes, str]:
    """A keystore's certificates as DER, each with its alias. Raises ValueError if it cannot be read."""
    return _from_jks(content) if content.startswith(_HEAD) else _from_pkcs12(content, password)


def _from_jks(content: bytes) -> dict[bytes, str]:
    stream, found = io.BytesIO(content[len(_HEAD) :]), {}

    def number(size: int) -> int:
        if len(read := stream.read(size)) < size:
            raise ValueError("the keystore is cut short")
        return int.from_bytes(read)

    def certificate() -> bytes:
        stream.read(number(2))  # its type
        return stream.read(number(4))

    for _ in range(number(4)):
        kind, alias, _ = number(4), stream.read(number(2)), number(8)
        if kind == _KEY:
            stream.read(number(4))
            for _ in range(number(4)):
                certificate()
        else:
            found[certificate()] = alias.decode(errors="replace")
    return found


def _from_pkcs12(content: bytes, password: str) -> dict[bytes, str]:
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    for attempt in (password.encode(errors="replace"), None):
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):  # of old roots' flaws
            return {
                it.certificate.public_bytes(Encoding.DER): (it.friendly_name or b"").decode(errors="replace")
                for it in pkcs12.load_pkcs12(content, attempt).additional_certs
            }
    raise ValueError("it is no keystore, or has another password")
