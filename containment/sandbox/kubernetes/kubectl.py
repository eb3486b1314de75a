"""Runs the person's `kubectl` on one context and namespace, and words its failures."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from threading import Thread
from typing import Any, NamedTuple

from containment.errors import ContainmentError
from containment.policy.policy import ClusterSettings
from containment.sandbox.base import Unavailable
from containment.sandbox.remote.containers import RemoteStream
from containment.sandbox.storage import Unreachable
from containment.text import plain

TIMEOUT = 15  # seconds, for one call
_MAX_ANSWER = 1 << 22
_MAX_STDERR = 1 << 12
_NO_LOGIN = "Unauthorized|must be logged in|provide credentials|getting credentials|tls: expired certificate"
_REFUSED = r"from server \((Forbidden|NotFound|Invalid|BadRequest)\): |denied the request| is invalid"


class ClusterRefusal(ContainmentError):
    """The cluster has answered, and did not do what was asked. `cause` is in its own words."""


class ClusterSilence(Unreachable):
    """A call has had no answer, so nobody knows whether it was carried out."""


def quoted(said: object) -> str:
    """Words of the cluster's, fit to end a sentence of ours."""
    return plain(" ".join(str(said).split()), limit=600).rstrip(".") + "."


def _program() -> str:
    # A relative entry of PATH would find a project's own file.
    search = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    if not (program := shutil.which("kubectl", path=search)):
        raise Unreachable("kubectl is not installed.", "Install it, and log in to a cluster.")
    return program


class KubectlStream(RemoteStream):
    """One kubectl process. It has no terminal, so a login plugin cannot prompt or draw on the agent's."""

    def __init__(self, arguments: Sequence[str], kubeconfig: str) -> None:
        command = [_program(), *arguments]
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                cwd="/",
                env=os.environ | {"KUBECONFIG": kubeconfig},
                start_new_session=True,
            )
        self._stderr = self._pending = b""
        self._reaper = Thread(target=self._reap, daemon=True)
        self._reaper.start()

    def _reap(self) -> None:
        assert self._process.stderr
        with self._process.stderr as pipe:
            while data := os.read(pipe.fileno(), _MAX_STDERR):
                self._stderr = (self._stderr + data)[-_MAX_STDERR:]
        self._process.wait()

    def stderr(self) -> str:
        self._reaper.join(0.2)
        lines = self._stderr.decode(errors="replace").splitlines()
        return "\n".join(line for line in lines if not re.match(r"[IWE]\d{4} |Warning: ", line))  # its log

    def read_lines(self) -> list[bytes] | None:
        """The lines that one more read completes, or None at the end."""
        with contextlib.suppress(OSError):
            if len(self._pending) < _MAX_ANSWER and (data := self.socket.recv(1 << 16)):
                *lines, self._pending = (self._pending + data).split(b"\n")
                return lines
        return None

    def output(self, given: bytes) -> bytes | None:
        """All that it prints for this input, or None if it fails. Raises TimeoutError."""
        answer, end = bytearray(), time.monotonic() + TIMEOUT
        self.socket.settimeout(TIMEOUT)
        with contextlib.suppress(OSError):  # it has ended already
            self.socket.sendall(given)
            self.socket.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionResetError):  # it has left some of that unread
            while len(answer) < _MAX_ANSWER and (data := self.socket.recv(1 << 16)):
                answer += data
                self.socket.settimeout(max(end - time.monotonic(), 0.001))
        self._reaper.join(1)
        return bytes(answer) if self._process.poll() == 0 else None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        if self._process.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with its login plugin


class Kubectl(NamedTuple):
    """Everything is spelled out, so that a later `use-context` or KUBECONFIG moves no session."""

    kubeconfig: str
    context: str
    namespace: str

    @classmethod
    def configured(cls, settings: ClusterSettings) -> "Kubectl":
        """Settle what the settings leave to the kubeconfig. It contacts nobody."""
        files = filter(None, (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep))
        kubeconfig = os.pathsep.join(os.path.abspath(os.path.expanduser(file)) for file in files)
        try:
            found = cls(kubeconfig, settings.context or "", "").ask("config", "view", "--minify")
        except Unreachable as error:
            raise Unavailable(error.cause, error.fix) from None
        with understanding():
            (entry,) = found["contexts"]
            namespace = settings.namespace or entry["context"].get("namespace") or "default"
            return cls(kubeconfig, entry["name"], namespace)

    @property
    def place(self) -> str:
        return plain(f"namespace {self.namespace} of context {self.context}")

    def start(self, *arguments: str) -> KubectlStream:
        return KubectlStream(
            [f"--context={self.context}", f"--namespace={self.namespace}", *arguments], self.kubeconfig
        )

    def call(self, *arguments: str, given: bytes = b"") -> bytes:
        with contextlib.closing(self.start(*arguments)) as stream:
            try:
                if (output := stream.output(given)) is not None:
                    return output
            except TimeoutError:
                raise ClusterSilence(
                    f"The cluster of the context {plain(self.context)} did not answer in {TIMEOUT} seconds.",
                    f"Check your network or VPN, and whether a login waits for you: {self._trial}",
                ) from None
            raise self.failure(stream.stderr())

    def ask(self, *arguments: str, document: object = None) -> Any:
        """The JSON that a call prints, or None if it prints nothing. `document` is what to create."""
        source = ["--filename=-", "--validate=false"] if document else []  # the server validates
        given = json.dumps(document).encode() if document else b""
        output = self.call(*arguments, *source, "--output=json", given=given)
        with understanding():
            return json.loads(output) if output.strip() else None

    def watch(self, *what: str) -> KubectlStream:
        """It prints one line of JSON for each object, and for each change."""
        return self.start("get", *what, "--watch", "--output-watch-events", "--output=json")

    def pod(self, name: str) -> Any:
        """The pod as it is now, or None if there is none."""
        return self.ask("get", "pod", name, "--ignore-not-found")

    @property
    def _trial(self) -> str:
        return plain(shlex.join(["kubectl", "--context", self.context, "-n", self.namespace, "get", "pods"]))

    def failure(self, stderr: str) -> ContainmentError:
        """Name the cause and the fix. Whatever may pass, so that a session should wait, is `Unreachable`."""
        said, context = quoted(stderr or "kubectl ended without a word"), plain(self.context)
        if missing := re.search(r'cannot (\w+) resource "([\w/]+)"', stderr):
            return self.lacks([f"{missing[1]} {missing[2]}"])
        if re.search(_NO_LOGIN, stderr):
            return Unreachable(
                f"Your login for the context {context} has expired, or is not accepted: {said}",
                f"Log in again, until this works: {self._trial}",
            )
        if re.search("current-context must exist|cannot locate context|context was not found", stderr):
            return Unreachable(
                f"kubectl has no context called {context}." if context else "kubectl has no current context.",
                "Choose one of `kubectl config get-contexts`, or log in to a cluster. Then: "
                "containment config set kubernetes.context NAME",
            )
        if re.search("error loading config|[iI]nvalid configuration|in configuration|cannot locate", stderr):
            return Unreachable(f"kubectl cannot use {plain(self.kubeconfig)}: {said}", "Correct that file.")
        if "unknown flag" in stderr:
            return Unreachable(f"This kubectl is too old: {said}", "Install version 1.29 or newer.")
        if re.search(_REFUSED, stderr):
            return ClusterRefusal(quoted(stderr.rpartition('error when creating "STDIN": ')[2]))
        return (ClusterSilence if re.search("timeout|timed out", stderr) else Unreachable)(
            f"The cluster of the context {context} cannot be reached: {said}",
            f"Check your network or VPN, until this works: {self._trial}",
        )

    def lacks(self, permissions: Sequence[str]) -> Unreachable:
        return Unreachable(
            f"In the {self.place}, you may not {plain(', '.join(permissions))}.",
            "Ask the cluster's administrator for the Role in docs/kubernetes.md. "
            "For another namespace: containment config set kubernetes.namespace NAME",
        )


@contextlib.contextmanager
def understanding() -> Iterator[None]:
    """Turn a failure to read one of the cluster's answers into an error for a person."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreachable(
            "kubectl gave an answer that containment cannot read.",
            "Check that `kubectl get pods --output=json` prints nothing but JSON.",
        ) from None
