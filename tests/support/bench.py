"""A workspace with its real confined helper, and a shell that stands in for the agent."""

import subprocess

from containment.policy.plan import Access
from containment.policy.policy import Policy
from containment.sandbox.bwrap.backend import Bubblewrap
from containment.workspace.checkout import Checkout
from containment.workspace.merge import merge
from containment.workspace.omissions import of_session
from containment.workspace.store import Store
from containment.workspace.workspace import Workspace

_SYSTEM = "--unshare-all --die-with-parent --dev /dev --tmpfs /tmp --ro-bind /usr /usr"
_LINKS = ("/bin", "/lib", "/lib64", "/etc/alternatives")
_AGENT = {f"GIT_{who}_{what}": "agent" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


class Bench:
    def __init__(self, person, name):
        self.person = person
        self.name = name
        self.root = person.root / "sessions" / name
        self.home, self.output, self.folder = (self.root / part for part in ("home", "output", "workspace"))
        self.store = Store(self.folder)
        self.workspace = self.open()

    def open(self):
        return Workspace(self.folder, Bubblewrap().confine, home=self.home, output=self.output)

    def reopen(self):
        self.workspace.close()
        self.workspace = self.open()

    def create(self, cwd=None, **options):
        self.checkout = Checkout.find(cwd or self.person.repository, allow_plain=True)
        self.notices = self.workspace.create(self.checkout, self.name, **options)
        self.workspace.prepare()

    def left_out(self, **settings):
        state = self.store.state
        return of_session(self.checkout, Policy(**settings), [], state.omitted, state.carried)

    def mounts(self):
        return self.workspace.mounts(read_only=False)

    def sh(self, script, status=0):
        """Run it where the agent would, with the workspace's mounts and nothing else of the person's."""
        words = [
            "bwrap",
            *_SYSTEM.split(),
            *(word for path in _LINKS for word in ("--ro-bind-try", path, path)),
        ]
        for mount in self.mounts():
            words += ["--bind" if mount.access is Access.WRITE else "--ro-bind", mount.source, mount.target]
        words += ["--bind", self.home, "/home/sandbox", "--bind", self.output, "/output"]
        result = subprocess.run(
            [*words, "--chdir", self.checkout.directory, "sh", "-ec", script],
            env={"PATH": "/usr/bin:/bin", "HOME": "/home/sandbox", **_AGENT},
            capture_output=True,
            errors="surrogateescape",
        )
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result.stdout.rstrip("\n")

    def review(self):
        return self.store.review(self.workspace.checkpoint("test").id)

    def changes(self):
        return {file.path: file.status for file in self.review().files}

    def merge(self, *selection, **options):
        with self.review() as review:
            return merge(review, *selection, **options)


def files_in(folder):
    """Each file's bytes, or link's text, outside .git."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts)
    return {
        str(path.relative_to(folder)): str(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }
