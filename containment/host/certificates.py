"""Makes the system's certificate stores trust the session's CA, inside the sandbox."""

import os
from collections.abc import Iterator
from pathlib import Path

from containment.host import overrides
from containment.host.provisions import Provisions
from containment.host.toolchains.result_cache import CachedResult
from containment.policy.left_out import LeftOut
from containment.policy.plan import CA_BUNDLE, Mount
from containment.policy.policy import Policy

# Each names a bundle in PEM. They also reach the clients that bring a bundle of their own.
CA_VARIABLES = """
    SSL_CERT_FILE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT
    CARGO_HTTP_CAINFO DENO_CERT AWS_CA_BUNDLE NIX_SSL_CERT_FILE PERL_LWP_SSL_CA_FILE HTTPLIB2_CA_CERTS
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HEX_CACERTS_PATH
""".split()  # noqa: SIM905

# The same for each session, since OpenSSL finds a certificate in a folder by the hash of this name.
AUTHORITY_NAME = "containment session"
_HASHED_NAME = "0e42b01f.0"  # what `openssl x509 -subject_hash` gives for it
SESSION_CA = CA_BUNDLE.with_name("session-ca.pem")
KEYSTORE = CA_BUNDLE.with_name("cacerts")
BROWSER_POLICY = CA_BUNDLE.with_name("browser-policy.json")

FOLDERS = (
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust/extracted",
    "/etc/ca-certificates/extracted",
)
# Those that lie elsewhere, on Alpine and openSUSE. On Fedora and Arch they are links into the folders.
_LOOSE_BUNDLES = ("/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/cert.pem")
_REPLACED = dict.fromkeys(
    ("ca-certificates.crt", "ca-bundle.crt", "ca-bundle.trust.crt", "tls-ca-bundle.pem"), CA_BUNDLE
) | {"cacerts": KEYSTORE, "java-cacerts.jks": KEYSTORE}
# p11-kit's folders, each with where its anchors lie. GnuTLS and NSS ask p11-kit, which reads no bundle.
_ANCHORS = {
    "/etc/pki/ca-trust": "source/anchors",
    "/etc/pki/trust": "anchors",
    "/etc/ca-certificates/trust-source": "anchors",
}
_BROWSERS = ("/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing")
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"


def certificates_in(path: str | Path) -> Iterator[bytes]:
    """The PEM certificates in a file. Nothing else is taken from it, since it may hold a key too."""
    try:
        if not os.path.isfile(path):
            return
        with open(path, "rb") as file:
            blocks = file.read().split(_BEGIN)[1:]
    except OSError:
        return
    for block in blocks:
        content, end, _ = block.partition(_END)
        if end and b"-" not in content and content.isascii():
            yield _BEGIN + content + _END + b"\n"


def _copy(file: Path) -> bytes | None:
    return b"" if file.name in _REPLACED else b"".join(certificates_in(file)) or None


def _make_overrides() -> tuple[dict[str, str], set[Path]]:
    made, watched = {}, set(map(Path, FOLDERS))
    for name in FOLDERS:
        real = Path(os.path.realpath(name))
        if not real.is_dir() or (str(real) != name and real.is_relative_to("/etc")):
            continue  # absent, or a link to one of the others
        entries = dict(overrides.entries_of(real, _copy, watched))
        for entry, content in entries.items():
            path = real / entry
            if path.name in _REPLACED:
                entries[entry] = _REPLACED[path.name]
            elif isinstance(content, Path) and not os.path.realpath(path).startswith(("/usr/", *FOLDERS)):
                entries[entry] = _copy(path) or content  # such as a company's CA in /opt, which is not shown
        hashed = {os.path.dirname(entry) for entry in entries if entry.endswith(".0")}
        for folder in hashed | ({""} if name.endswith("/certs") else set()):
            entries[os.path.join(folder, _HASHED_NAME)] = SESSION_CA
        if name == FOLDERS[0]:  # programs that were built on Debian look for it everywhere
            entries["ca-certificates.crt"] = CA_BUNDLE
        made[name] = str(overrides.store(entries))
    return made, {*watched, *map(Path, made.values())}


def can_override(policy: Policy) -> bool:
    """Whether system files can be overridden. That needs mounts, and an image has a system of its own."""
    return not policy.image and policy.capabilities.mounts


def cannot_override(error: OSError) -> LeftOut:
    return LeftOut(
        "the session's CA in the system's certificate stores",
        f"containment's cache cannot be written: {error.strerror}.",
        advice="Make it writable, or set XDG_CACHE_HOME.",
    )


def provide_certificates(policy: Policy) -> Provisions:
    found = Provisions()
    if not can_override(policy):
        return found
    try:
        made = CachedResult("certificates", None).get(_make_overrides)
    except OSError as error:
        return Provisions(left_out=[cannot_override(error)])
    origin = "the system's certificates, and the session's"
    found.overrides = [Mount(Path(source), Path(target), origin=origin) for target, source in made.items()]
    bundles = [Path(top, below, "containment.pem") for top, below in _ANCHORS.items() if os.path.isdir(top)]
    bundles += map(Path, filter(os.path.exists, _LOOSE_BUNDLES))
    found.links = dict.fromkeys(bundles, str(CA_BUNDLE))
    for folder in _BROWSERS:
        found.links[Path(folder, "policies/managed/containment.json")] = str(BROWSER_POLICY)
    return found
