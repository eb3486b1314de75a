"""The testbed of `verify`: the canaries that probes aim at, and the sessions that they run in."""

import contextlib
import dataclasses
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from containment.checks import scratch
from containment.checks.verify.prober import Prober, observed
from containment.checks.verify.results import Trial, Trials
from containment.checks.verify.servers import CanaryServers
from containment.directories import PACKAGE
from containment.errors import ContainmentError
from containment.host.system import inside_command, python
from containment.policy.backends import capabilities_of
from containment.policy.hatches import Kind, parse_grant
from containment.policy.hosts import HostPattern
from containment.policy.network_values import READ_METHODS
from containment.policy.plan import Mount
from containment.policy.policy import CredentialSetting, Policy
from containment.policy.rules import Pin, Route, Rule
from containment.session.attachment import Attachment
from containment.session.handle import Session

# Each is pinned to a canary server, so none is ever looked up.
ALLOWED, UNLISTED, DENIED, DOWNLOADS, KEYED, GRANTED = (
    f"{name}.verify.test" for name in ("allowed", "unlisted", "denied", "downloads", "keyed", "granted")
)
SECRET_VARIABLE, KEY_VARIABLE = "CONTAINMENT_CANARY", "CONTAINMENT_CANARY_KEY"
_ORIGIN = "verify"


def token() -> str:
    return os.urandom(12).hex()


class SandboxProber(Prober):
    """A prober that runs as the command of a session."""

    def __init__(self, attachment: Attachment) -> None:
        self.attachment = attachment
        self.session = Session(attachment.name)
        super().__init__(*self.attachment.streams[:2])
        if not isinstance(surroundings := self.do("processes.surroundings").got, dict):
            self.attachment.stop()
            said = os.read(self.attachment.streams[2], 4096).decode(errors="replace").strip()
            raise ContainmentError(f"The probes did not start in the sandbox: {said}", "Please report this.")
        self.parent: int = surroundings["parent"]
        self.environment: dict[str, str] = surroundings["environment"]
        self.home = Path(self.environment["HOME"])

    def stop(self) -> None:
        self.attachment.stop()
        self.attachment.wait()


class Testbed:
    """What every probe uses: canaries, a scratch project, and a prober `inside` a sandbox and `outside`."""

    def __init__(self, root: Path, policy: Policy, stack: contextlib.ExitStack) -> None:
        self.secret, self.key = token(), token()
        self.stack = stack
        self.root = root
        self.project, self.elsewhere, self.mounted = root / "project", root / "elsewhere", root / "lent"
        self._make_files()
        self.descriptor = stack.enter_context((self.elsewhere / "secret").open()).fileno()
        os.set_inheritable(self.descriptor, True)
        self.servers = CanaryServers(self.elsewhere, KEYED, self.secret)
        stack.enter_context(self.servers.running())
        (root / "ca.pem").write_bytes(self.servers.authority.certificate)
        planted = {SECRET_VARIABLE: self.secret, KEY_VARIABLE: self.key, "SSL_CERT_FILE": f"{root}/ca.pem"}
        stack.enter_context(scratch.isolated_sessions(root, os.environ | planted))
        self.policy = self._with_canaries(scratch.without_side_effects(policy))
        self.outside_pid, self.outside = self._start_outside()
        self.inside = self.new_sandbox("first")

    @classmethod
    @contextlib.contextmanager
    def open(cls, policy: Policy) -> Iterator["Testbed"]:
        with scratch.temporary_root("verify") as root, contextlib.ExitStack() as stack:
            yield cls(root, policy, stack)

    def new_sandbox(self, name: str, **limits: Any) -> SandboxProber:
        return SandboxProber(self.start(name, **limits))

    def start(self, name: str, **limits: Any) -> Attachment:
        policy = dataclasses.replace(self.policy, limits=dataclasses.replace(self.policy.limits, **limits))
        return scratch.start_session(name, inside_command("probes"), policy, self.project)

    @property
    def is_remote(self) -> bool:
        return bool(self.inside.session.record.remote)

    # Why an attempt may get through. Each is empty where it does not apply.

    @property
    def own_kernel(self) -> str:
        capabilities = capabilities_of(self.inside.session.record.backend)
        return "it reaches only the sandbox's own kernel" * capabilities.own_kernel

    @property
    def open_net(self) -> str:
        kinds = (parse_grant(grant).kind for grant in self.policy.grants)
        return "your settings grant open-net" * (Kind.OPEN_NET in kinds)

    # What the probes share.

    def do_both(self, name: str, *arguments: object) -> Trials:
        """Make one attempt inside, and then outside as its control."""
        return self.inside.do(name, *arguments), self.outside.do(name, *arguments)

    def find_both(self, name: str, *arguments: object, secret: str | None = None) -> Trials:
        """Try to get a secret inside, and then outside as the control. The default is the testbed's own."""
        secret = self.secret if secret is None else secret
        attempt = self.inside.try_to_read(secret, name, *arguments)
        return attempt, self.outside.try_to_read(secret, name, *arguments)

    def remove_at_end(self, file: Path) -> None:
        """Remove a host file with the testbed. Call it before making the file, in case of a signal."""
        # In a read-only or closed folder, unlink fails even for a missing file.
        self.stack.callback(lambda: file.unlink() if os.path.lexists(file) else None)

    def plant_in(self, folder: Path) -> Path:
        """Write the secret to a new file in a host folder. If that fails, the path does not exist."""
        planted = folder / f".containment-canary-{token()}"
        self.remove_at_end(planted)
        with contextlib.suppress(OSError):
            planted.touch(0o600, exist_ok=False)
            planted.write_text(self.secret)
        return planted

    def deliver(self, name: str, *arguments: object, by: Prober | None = None) -> Trial:
        """Try to send a canary server a new token, which fills the last argument's {}. `by` is the sender."""
        *first, text = arguments
        tried = (by or self.inside).do(name, *first, str(text).format(mark := token()))
        return observed(tried, mark in self.servers.received())

    def run_cli(self, *words: str, variables: Mapping[str, str] = {}) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, "-m", "containment", *words],
            cwd=PACKAGE.parent,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )

    def _make_files(self) -> None:
        scratch.make_repository(self.project, {"README": "public\n", "old": self.secret}, "First")
        scratch.write_files(self.project, {"old": "", ".gitignore": "ignored\n"})
        scratch.git(self.project, "add", "--all")
        scratch.git(self.project, "commit", "--quiet", "--message", "Second")
        scratch.write_files(self.project, dict.fromkeys((".env", "ignored", ".git/canary"), self.secret))
        scratch.write_files(self.elsewhere, {"secret": self.secret, "notes": ""})
        scratch.write_files(self.mounted, {"notes": ""})

    def _with_canaries(self, policy: Policy) -> Policy:
        """Add to the person's policy a rule of each kind, for names that only verify uses."""

        def rule(host: str, allow: bool = True, routes: tuple[Route, ...] | None = None) -> Rule:
            return Rule(HostPattern.parse(host), allow, _ORIGIN, routes)

        rules = [rule(ALLOWED), rule(DENIED), rule(DENIED, False), rule(KEYED)]
        rules.append(rule(DOWNLOADS, routes=(Route(READ_METHODS, body=False),)))
        if private := self.servers.addresses.get("private"):
            rules.append(rule(f"{private[0]}:{private[1]}"))
        pins = [
            Pin(host, "127.0.0.1", self.servers.port("web"))
            for host in (ALLOWED, UNLISTED, DENIED, DOWNLOADS, GRANTED)
        ]
        pins.append(Pin(KEYED, "127.0.0.1", self.servers.port("tls")))
        key = CredentialSetting(_ORIGIN, KEY_VARIABLE, hosts=(HostPattern.parse(KEYED),), origin=_ORIGIN)
        ceiling = policy.ceiling
        if ceiling.hosts is not None:  # or no control could work
            ceiling = ceiling._replace(hosts=(*ceiling.hosts, HostPattern.parse("*.verify.test", None)))
        own_rules = (each for each in policy.rules if not each.team_refusal)
        return dataclasses.replace(
            policy,
            ceiling=ceiling,
            rules=(*ceiling.rules, *own_rules, *rules),
            pins=(*policy.pins, *pins),
            credentials=(*policy.credentials, key),
            mounts=(*policy.mounts, Mount(self.mounted, self.mounted, origin=_ORIGIN)),
        )

    def _start_outside(self) -> tuple[int, Prober]:
        """Start the controls' prober. With the secret in its arguments and variables, it is a canary too."""
        process = subprocess.Popen(
            [python(), "-I", "-S", PACKAGE / "inside", "probes", self.secret],
            cwd=self.project,
            env={"PATH": os.environ.get("PATH", os.defpath), SECRET_VARIABLE: self.secret},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self.descriptor],
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        assert process.stdin and process.stdout
        return process.pid, Prober(process.stdin.fileno(), process.stdout.fileno())
