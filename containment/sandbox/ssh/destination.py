"""Reads an ssh:// address, and explains why `ssh` did not reach the engine there."""

import re
import shlex
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from containment.sandbox.base import Unavailable
from containment.sandbox.storage import Unreachable
from containment.text import plain

# ssh puts both into the shell commands of a config's ProxyCommand and Match.
_NAME = re.compile(r"[\w:][\w.@:+-]*", re.ASCII)
_MAX_SAID = 400
# What ssh or docker prints, the cause, and the fix. The first that matches counts.
_FAILURES = (
    (
        "HOST IDENTIFICATION HAS CHANGED",
        "The host key of {host} has changed.",
        "Ask its owner whether that is right. `{ssh}` says how to replace the old one.",
    ),
    (
        "Host key verification failed",
        "ssh does not know the host key of {host}.",
        "Run `{ssh}` once, and check the key before you accept it.",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "{host} refused your login: {last}",
        "There is no terminal for a password. Load your key with `ssh-add`, or keep a ControlMaster "
        "connection open.",
    ),
    (
        "docker.*(not found|No such file)|Unknown command.*docker",
        "There is no `docker` on {host}.",
        "Install Docker there, on the PATH that `{ssh} docker version` has.",
    ),
    (
        "dial unix .*permission denied",
        "Your user on {host} may not use Docker's socket.",
        "Join the group that owns it, there: sudo usermod -aG docker $USER",
    ),
    (
        "dial unix |Is the docker daemon running",
        "Docker is not running on {host}: {last}",
        "Start it there (`sudo systemctl start docker`), or name its socket: ssh://HOST/PATH",
    ),
    (
        "",
        "ssh did not reach Docker on {host}: {said}",
        "Check the address and your network. `{ssh} docker version` must work without a prompt.",
    ),
)


class SshFailure(Unavailable, Unreachable):
    """The engine cannot be reached: a start fails, and a running session tries again."""


class SshDestination(NamedTuple):
    user: str
    host: str
    port: int | None
    socket: str

    @classmethod
    def of(cls, address: str) -> "SshDestination":
        try:
            parts = urlsplit(address)
            user, host = unquote(parts.username or ""), parts.hostname or ""
            # `hostname` is in lower case, and an alias in ssh's config need not be.
            host = host if ":" in host else parts.netloc.rpartition("@")[2].partition(":")[0]
            has_more = parts.password is not None or parts.query or parts.fragment
            path = unquote(parts.path).rstrip("/")
            if not has_more and path.isprintable() and all(map(_NAME.fullmatch, (host, user or host))):
                return cls(user, host, parts.port, path)
        except ValueError:
            pass
        raise Unavailable(  # without the address, which may hold a password
            "Docker's ssh:// address is not valid.",
            "Write it as ssh://[USER@]HOST[:PORT][/SOCKET], without a password.",
        )

    @property
    def arguments(self) -> list[str]:
        """What names it on ssh's command line."""
        user, port = ["-l", self.user] if self.user else [], ["-p", str(self.port)] if self.port else []
        return [*user, *port, self.host]

    @property
    def command(self) -> str:
        """The same that Docker's own client runs there, so a key that is limited to it works."""
        socket = ["--host", f"unix://{self.socket}"] if self.socket else []
        return shlex.join(["docker", *socket, "system", "dial-stdio"])

    def failure(self, stderr: str) -> SshFailure:
        cause, fix = next(each[1:] for each in _FAILURES if re.search(each[0], stderr))
        said = plain(" ".join(stderr.split())[-_MAX_SAID:]) or "the connection ended"
        last = plain(stderr.strip().rpartition("\n")[2], limit=_MAX_SAID)  # without the host's banner
        words = {"host": self.host, "ssh": shlex.join(["ssh", *self.arguments]), "said": said, "last": last}
        return SshFailure(cause.format_map(words), fix.format_map(words))
