"""Finds the root certificates that the host trusts, for verifying servers and for the sandbox's bundle."""

import glob
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress

from containment.host.certificates import certificates_in

_FILE_VARIABLES = "SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_OPENSSL = ssl.get_default_verify_paths()
_SYSTEM_FOLDERS = (_OPENSSL.openssl_capath, "/etc/ssl/certs", "/etc/pki/tls/certs")


def _files(environment: Mapping[str, str], thorough: bool) -> Iterator[str]:
    bundle = next(filter(os.path.isfile, (*_SYSTEM_BUNDLES, _OPENSSL.openssl_cafile)), "")
    yield bundle
    yield from (environment[name] for name in _FILE_VARIABLES.split() if environment.get(name))
    folders = environment.get("SSL_CERT_DIR", "").split(os.pathsep)
    if thorough or not bundle:
        folders += _SYSTEM_FOLDERS
    for folder in dict.fromkeys(map(os.path.realpath, filter(None, folders))):
        yield from sorted(glob.glob(f"{glob.escape(folder)}/*.[0-9]"))


def host_roots(environment: Mapping[str, str], *, thorough: bool = True) -> list[bytes]:
    """The roots as PEM, each once. `thorough` adds OpenSSL's folder, which mostly repeats the bundle."""
    files = dict.fromkeys(_files(environment, thorough))
    return list(dict.fromkeys(root for file in files for root in certificates_in(file)))


def verifying_context(roots: list[bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # companies often hand out an intermediate
    context.set_alpn_protocols(["http/1.1"])
    for root in roots:
        with suppress(ssl.SSLError):  # one broken certificate must not take the rest with it
            context.load_verify_locations(cadata=root.decode())
    return context
