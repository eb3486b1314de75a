from tests.backends import Case
from tests.landlock.machine import lock_down

CASES = [
    Case(
        "landlock",
        prepare=lambda person, request: lock_down(person),
        lacks={
            "hidden-names": "Landlock does not stop stat",
            "own-processes": "/proc is the host's",
            "same-path": "there are no mounts",
            "direct-network": "there is no UDP, so no name is answered",
        },
    )
]
