from tests.backends import Case
from tests.support.cluster import give_cluster
from tests.support.sshd import give_ssh_engine

_ELSEWHERE = {
    "host-tools": "the image's programs take the place of this machine's",
    "path-grants": "this machine's folders cannot be mounted there",
}

CASES = [
    Case("kubernetes", give_cluster, heavy=True, lacks=_ELSEWHERE),
    Case("docker-ssh", give_ssh_engine, heavy=True, lacks=_ELSEWHERE),
]
