import functools

from tests.backends import Case
from tests.support.engines import KINDS, give_engine

_OWN_KERNEL = {
    "host-processes": "its processes exist only in gVisor's kernel",
    "dev-tty": "Debian's gVisor has no /dev/tty",
}

CASES = [
    Case(
        name,
        functools.partial(give_engine, backend=name),
        heavy=True,
        lacks=_OWN_KERNEL if "gvisor" in name else {},
    )
    for name in KINDS
]
