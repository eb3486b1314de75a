"""Another machine: a real sshd and dockerd in namespaces of their own, without the person's files."""

import contextlib
import shutil
import subprocess

from tests.support.engines import ORDINARY, Engine, as_ordinary_user
from tests.support.forwarder import Forwarder
from tests.support.person import TOOLS, eventually

IMAGE = "localhost/workbench:latest"
_OUTSIDER = ORDINARY + 1  # may log in, and may not use Docker
_SCRIPT = """
    ip link set lo up
    mkdir /run/sshd /run/engine
    mount --bind "$0" /run/engine
    for hidden in /tmp /var/tmp /home /root; do mount -t tmpfs tmpfs "$hidden"; done
    mkdir -p "$0"
    mount --move /run/engine "$0"
    for name in passwd group; do mount --bind "$0/$name" "/etc/$name"; done
    ln -s "$0/run/api.sock" /run/docker.sock
    /usr/sbin/sshd -f "$0/sshd_config" -E "$0/sshd.log"
"""
_SSHD_CONFIG = """
ListenAddress 127.0.0.1:22
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/key.pub
PidFile none
AllowUsers person outsider bare
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxStartups 100
X11Forwarding yes
Banner {folder}/banner
"""
_SSH_CONFIG = """
Host *
    HostName 127.0.0.1
    Port {port}
    User person
    HostKeyAlias far
    IdentityFile {folder}/key
    IdentitiesOnly yes
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile /dev/null
    KexAlgorithms curve25519-sha256
"""


class SshMachine(Engine):
    """`api` reaches its engine directly. Users: `person`, `outsider`, and `bare`, who has no docker."""

    script = _SCRIPT + Engine.script

    def configure(self):
        super().configure()
        for name in ("host_key", "key"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True
            )
        users = {"person": ORDINARY, "outsider": _OUTSIDER, "bare": _OUTSIDER + 1}
        files = {
            "sshd_config": _SSHD_CONFIG.format(folder=self.folder),
            "banner": "For staff only\n",
            "passwd": "root:x:0:0::/root:/bin/false\nsshd:x:99:99::/run/sshd:/bin/false\n"
            + "".join(f"{name}:x:{n}:{n}::/:{self.folder}/shell\n" for name, n in users.items()),
            "group": "root:x:0:\n" + "".join(f"{name}:x:{n}:\n" for name, n in users.items()),
            # Like many a real one, it prints before it runs the command.
            "shell": f"""#!/bin/sh
                echo "Welcome, $USER"
                echo "${{SSH_AUTH_SOCK:+agent }}${{DISPLAY:+display }}${{SSH_TTY:+tty }}$2" >> {self.logins}
                [ $USER = bare ] && PATH=/nowhere
                exec /bin/sh "$@"
            """,
            self.logins.name: "",
        }
        for name, content in files.items():
            (self.folder / name).write_text(content)
        (self.folder / "shell").chmod(0o755)
        self.logins.chmod(0o666)

    @property
    def logins(self):
        """A file with a line for each command that sshd has run, after what was forwarded to it."""
        return self.folder / "logins"

    @property
    def network(self):
        return f"/proc/{self._process.pid}/ns/net"

    def load_image(self):
        with open(TOOLS / "image.tar", "rb") as archive:
            list(self.api.load_image(archive))

    def clear(self):
        """Remove what a test has left, which would otherwise wait for it to reconnect."""
        for name in self.containers():
            with contextlib.suppress(OSError):
                self.api.remove_container(name, v=True, force=True)
        eventually(lambda: not self.containers())


_RUNNING = object()


def ssh_machine(request):
    """One for the whole run."""
    if _RUNNING not in request.config.stash:
        machine = request.config.stash[_RUNNING] = SshMachine()
        request.config.add_cleanup(machine.close)
        machine.load_image()
    return request.config.stash[_RUNNING]


def give_ssh_engine(person, request, *, as_root=False):
    """Make the person an ordinary user whose Docker is at ssh://far, for the rest of the test.

    It sets `person.engine`, an `SshMachine`; `person.link`, the `Forwarder` to it; `person.flags`; and
    `person.ssh_config`, a file. The image is a setting in their config.toml.
    """
    machine = person.engine = ssh_machine(request)
    request.addfinalizer(machine.clear)
    person.link = Forwarder(22, machine.network)
    request.addfinalizer(person.link.close)
    folder = person.root / "ssh"
    person.ssh_config = folder / "config"
    files = {
        "config": _SSH_CONFIG.format(port=person.link.port, folder=folder),
        "key": (machine.folder / "key").read_text(),
        "known_hosts": f"far {(machine.folder / 'host_key.pub').read_text()}",
        # ssh finds its config by the passwd file, and refuses to run for a uid that is not in it.
        "bin/ssh": f"""#!/bin/sh
            export LD_PRELOAD=libnss_wrapper.so
            export NSS_WRAPPER_PASSWD={folder}/passwd NSS_WRAPPER_GROUP=/etc/group
            exec {shutil.which("ssh", path="/usr/bin")} -F {person.ssh_config} "$@"
        """,
        "passwd": "".join(f"u{uid}:x:{uid}:{uid}::{person.home}:/bin/sh\n" for uid in (0, ORDINARY)),
    }
    person.write(files, folder)
    (folder / "key").chmod(0o600)
    (folder / "bin/ssh").chmod(0o755)
    person.environment |= {"DOCKER_HOST": "ssh://far", "PATH": f"{folder}/bin:{person.environment['PATH']}"}
    person.flags = ["--backend", "docker"]
    if not (person.home / ".docker").exists():  # or a service would look for this machine's own Docker
        person.write({".docker/config.json": '{"currentContext": "absent"}'}, person.home)
    settings = person.config / "config.toml"
    person.write({settings: f'image = "{IMAGE}"\n' + (settings.read_text() if settings.exists() else "")})
    person.as_user = contextlib.ExitStack()
    request.addfinalizer(person.as_user.close)
    if not as_root:
        person.as_user.enter_context(as_ordinary_user(person.root))
