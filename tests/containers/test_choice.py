"""Choosing a backend and finding an engine, where there is none to find."""

import socket
import sys
from types import SimpleNamespace

import pytest

from containment.errors import ContainmentError
from containment.host import system
from containment.policy.policy import Policy
from containment.sandbox.base import Unavailable
from containment.sandbox.choice import NoBackend, candidates, choose_backend
from containment.sandbox.containers import address, copies
from containment.sandbox.containers.backend import Docker
from tests.support.servers import HttpServer


@pytest.mark.parametrize(
    ("policy", "names"),
    [
        (Policy(), ("bwrap", "docker", "podman")),
        (Policy(image="any"), ("docker", "podman")),
        (Policy(runtime="kata"), ("docker", "podman")),
        (Policy(backend="landlock"), ("landlock",)),
        (Policy(needs_own_kernel=True), ("vm",)),
        (Policy(needs_own_kernel=True, backend="gvisor"), ("gvisor",)),
    ],
)
def test_what_is_tried(policy, names):
    assert candidates(policy) == names


@pytest.mark.parametrize(
    "policy",
    [
        *(Policy(needs_own_kernel=True, backend=name) for name in ("bwrap", "docker", "podman", "landlock")),
        Policy(backend="bwrap", image="any"),
    ],
)
def test_a_backend_that_would_give_less_than_was_asked_is_refused(policy):
    with pytest.raises(ContainmentError):
        candidates(policy)


def test_with_nothing_that_works_each_cause_is_named(as_person, monkeypatch, tmp_path):
    for variable in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(variable, f"unix://{tmp_path}/absent")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NoBackend) as caught:
        choose_backend(Policy())
    for words in ("bubblewrap is not installed", "docker is not running", "podman is not running"):
        assert words in caught.value.cause
    assert "podman.socket" in caught.value.fix


def test_an_engine_that_is_down_is_said_before_slow_work_and_leaves_no_session(person):
    packs = ".cache/containment/history/*/*.pack"
    for _ in range(2):  # the second time, with the history packed, the worktree is made meanwhile
        before = list(person.home.glob(packs))
        said = person.sh("true", "--backend", "docker", "--name", "box", status=125).stderr
        assert "docker is not running" in said
        assert list(person.home.glob(packs)) == before
        assert not (person.state / "sessions/box").exists()
        person.sh("true")
        assert list(person.home.glob(packs))


def test_a_socket_without_permission_is_told_from_an_engine_that_is_down(person, tmp_path):
    unprivileged = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--cap-drop", "ALL")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path := tmp_path / "s"))
        path.chmod(0)
        words = [*unprivileged, sys.executable, "-m", "containment", "image", "ls", "--backend", "docker"]
        said = person.call(*words, env={"DOCKER_HOST": f"unix://{path}"}, status=125).stderr
    assert "may not use docker's socket" in said and "usermod" in said


def test_something_else_at_the_address_is_no_engine(as_person, monkeypatch):
    with HttpServer() as server, pytest.raises(Unavailable, match="is not Docker"):
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.port}")
        choose_backend(Policy(backend="docker"))


@pytest.mark.parametrize(
    "remote", ["ssh://me:made-up@far.test", "tcp://far.test:2376", "tcp://[", "nonsense"]
)
def test_a_remote_engine_is_refused_without_being_asked(monkeypatch, remote):
    monkeypatch.setenv("DOCKER_HOST", remote)
    with pytest.raises(Unavailable) as caught:
        address.docker_address()
    assert "made-up" not in str(caught.value)


def test_an_unknown_context_is_not_taken_for_the_default(as_person, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    assert address.docker_address() == "unix:///var/run/docker.sock"
    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    with pytest.raises(Unavailable, match="no Docker context"):
        address.docker_address()


def test_bubblewrap_is_chosen_without_importing_docker(person):
    code = """
import sys
from containment.sandbox.choice import Policy, choose_backend
print(choose_backend(Policy()).name, "docker" in sys.modules)
"""
    assert person.call(sys.executable, "-c", code).stdout == "bwrap False\n"


def test_the_host_side_imports_without_linuxs_own_names(person):
    code = """
import importlib, os, pkgutil, select, signal, socket, sys
import asyncio, ctypes, docker, platformdirs, uvloop
for module, names in {
    os: "O_PATH O_TMPFILE memfd_create pidfd_open sched_getaffinity splice pipe2 eventfd",
    select: "epoll EPOLLIN",
    signal: "pidfd_send_signal SIGRTMIN",
    socket: "SO_PEERCRED AF_NETLINK AF_VSOCK",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.platform, sys.modules["pyseccomp"] = "darwin", None
for name in ("cli.start", "cli.image", "session.supervisor", "sandbox.containers.backend"):
    importlib.import_module(f"containment.{name}")
from containment.sandbox.choice import Policy, candidates
print(*candidates(Policy()))
"""
    assert person.call(sys.executable, "-c", code).stdout == "docker podman\n"


def test_the_helper_of_an_engine_in_a_virtual_machine_needs_none_of_the_hosts_system(monkeypatch, tmp_path):
    monkeypatch.delattr(system, "system")
    backend = Docker()
    backend.engine = SimpleNamespace(
        facts=SimpleNamespace(shares_host=False, architecture="arm64"),
        image=lambda _: {"Id": "built", "Os": "linux", "Architecture": "arm64"},
    )
    root = backend._helper_root(writable=[tmp_path])
    assert [mount.target for mount in root.mounts] == [system.INSIDE_PROGRAMS, tmp_path]


def test_a_copy_past_its_limit_is_refused(tmp_path):
    with open(tmp_path / "large", "wb+") as file:
        file.truncate(copies.MAX_BYTES + 1)
        with pytest.raises(ContainmentError, match="at most"):
            copies.copy_in(file.fileno(), tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
