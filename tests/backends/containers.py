import functools

from tests.backends import Case
from tests.support.engines import give_engine

_OWN_KERNEL = {
    "host-processes": "its processes exist only in gVisor's kernel",
    "dev-tty": "Debian 12's gVisor has no /dev/tty",
}

CASES = [
    Case(backend, functools.partial(give_engine, backend=backend), heavy=True, lacks=lacks)
    for backend, lacks in {"docker": {}, "podman": {}, "gvisor": _OWN_KERNEL}.items()
]
