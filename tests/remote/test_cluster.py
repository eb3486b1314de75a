"""The tests' cluster is another machine, and leaves this one alone."""

import pytest

from tests.support.cluster import give_cluster


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_node_sees_no_file_of_the_persons_and_can_change_only_its_own(person, request):
    give_cluster(person, request)

    def passing(test, *paths):
        script = f"for path; do if test {test} $path; then echo $path; fi; done"
        return person.cluster.on_node("sh", "-c", script, "sh", *paths).split()

    assert passing("-e", person.repository, "/run/cluster") == ["/run/cluster"]
    machines = (
        "/etc",
        "/opt",
        "/run/tools",
        "/sys/kernel",
        "/proc/sys/kernel/pid_max",
        "/proc/sys/vm/swappiness",
    )
    own = ["/var/lib", "/proc/sys/net/ipv4/ip_forward"]
    assert passing("-w", *machines, *own) == own
