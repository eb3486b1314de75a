"""The syntax of an image's name."""

import re

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::[0-9]{{1,5}})?/)?{_PART}(?:/{_PART})*"
    r"(?::[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(?:@sha256:[0-9a-f]{64})?"
)
# Podman reads these prefixes as a place to load from, such as a file of the host.
_TRANSPORTS = (
    *("atomic:", "containers-storage:", "dir:", "docker:", "docker-archive:", "docker-daemon:"),
    *("oci:", "oci-archive:", "ostree:", "sif:", "tarball:"),
)


def is_reference(image: str) -> bool:
    """Whether this can only be read as the name of an image in a registry."""
    is_official_docker = image.startswith("docker:") and "/" not in image
    is_transport = image.startswith(_TRANSPORTS) and not is_official_docker
    return len(image) <= 400 and not is_transport and bool(_REFERENCE.fullmatch(image))
