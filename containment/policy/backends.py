"""The table of backends: what each can do, and which are chosen when none is named.

Code outside a backend's package asks for a capability, never for a name. Reading this loads no backend.
"""

from typing import NamedTuple


class Capabilities(NamedTuple):
    """What a backend can do. The defaults also describe a backend that is not chosen yet."""

    mounts: bool = True  # without, everything is used where it lies on the host
    copy_on_write: bool = True  # a host folder can be shown writable, with the writes going elsewhere
    path_grants: bool = True
    packages: bool = True  # their files can be added to a running sandbox
    shared_sockets: bool = True  # a unix socket in a mounted folder may be reachable from inside
    own_kernel: bool = False
    images: bool = False  # it runs containers, and takes `image`
    linux_only: bool = False
    remote: bool = False  # it runs on another machine, which gets copies of what is mounted


REMOTE = Capabilities(
    copy_on_write=False, path_grants=False, packages=False, shared_sockets=False, images=True, remote=True
)
BACKENDS = {
    "bwrap": Capabilities(linux_only=True),
    "docker": Capabilities(images=True),
    "podman": Capabilities(images=True),
    "gvisor": Capabilities(images=True, own_kernel=True, shared_sockets=False),
    "vm": Capabilities(own_kernel=True, shared_sockets=False, linux_only=True),
    "landlock": Capabilities(
        mounts=False, copy_on_write=False, path_grants=False, packages=False, linux_only=True
    ),
    "kubernetes": REMOTE,
}
# Those that can also build and list images, and run services. A cluster only pulls them.
WITH_ENGINE = tuple(name for name, it in BACKENDS.items() if it.images and not it.remote)
DEFAULT_ORDER = ("bwrap", "docker", "podman")  # best first; the others are taken only by name
OWN_KERNEL_DEFAULT = "vm"
FALLBACK = "landlock"  # weaker, so it is only offered, and only where no default works
RECONNECT_TIMEOUT = 2 * 3600.0  # seconds


def capabilities_of(backend: str | None) -> Capabilities:
    return BACKENDS.get(backend or "", Capabilities())
