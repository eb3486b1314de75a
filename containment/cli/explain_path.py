"""`explain --path`: whether a file or folder would be visible in a session, and why."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from containment.cli.explain_host import Explanation
from containment.files import remove_tree
from containment.host.denied_paths import denial_of, denial_overlapping
from containment.host.system import is_system
from containment.host.toolchains.programs import read_head
from containment.policy.hatches import Kind, parse_grant, split_access
from containment.policy.plan import GRANTS, HOME, Access
from containment.policy.policy import Policy
from containment.session.hatches.paths import host_path
from containment.session.path_resolver import PathResolver, ResolvedPath, permits
from containment.session.planning import DryRun
from containment.workspace import secret_files
from containment.workspace.checkout import Checkout
from containment.workspace.workspace import Workspace

_ACCESS = {Access.READ: "read-only", Access.WRITE: "writable", Access.COPY_ON_WRITE: "copy-on-write"}

_Answer = tuple[str, str]  # and its reason


def explain_paths(
    policy: Policy, planned: DryRun, texts: Sequence[str], from_ref: str | None
) -> list[Explanation]:
    checkout = Checkout.find(Path.cwd(), allow_plain=True)
    with contextlib.ExitStack() as stack:
        worktree = functools.cache(lambda: stack.enter_context(_trial_worktree(policy, checkout, from_ref)))
        preview = PathResolver(planned, checkout.root, worktree, has_mounts=policy.capabilities.mounts)
        judge = _PathExplainer(policy, planned, checkout, preview)
        paths = (Path.cwd() / os.path.expanduser(text) for text in texts)
        return [Explanation(os.path.normpath(path), *judge.verdict(path)) for path in paths]


@contextlib.contextmanager
def _trial_worktree(policy: Policy, checkout: Checkout, from_ref: str | None) -> Iterator[Path]:
    def confine(*_: object, **__: object) -> NoReturn:
        raise AssertionError("no agent has touched this worktree, so it needs no confined helper")

    folder = Path(tempfile.mkdtemp(prefix="containment-explain-")).resolve()
    try:
        workspace = Workspace(folder / "workspace", confine, home=folder / "home", output=folder / "output")
        with contextlib.closing(workspace):
            workspace.create(
                checkout,
                "NAME",
                from_ref=from_ref,
                full_history=False,
                fixtures=policy.full_history,  # as in a session, whose history would show them
                reveal=policy.reveal,
                carry=policy.carry,
            )
            yield workspace.worktree
    finally:
        remove_tree(folder)


class _PathExplainer:
    def __init__(self, policy: Policy, planned: DryRun, checkout: Checkout, preview: PathResolver) -> None:
        self._policy = policy
        self._planned = planned
        self._checkout = checkout
        self._preview = preview

    def verdict(self, path: Path) -> _Answer:
        """Say how `path` appears inside, and why. If the file is at another path there, say that one."""
        place, real = self._preview.find(path), Path(os.path.realpath(path))
        if place.exists:
            return self._of_present(place)
        if denied := denial_of(self._policy.ceiling, path):
            return "absent", self._policy.ceiling.says(f"denies the path {denied}")
        if self._policy.image and not place.mount and (is_system(real) or real.is_relative_to("/etc")):
            return "unknown", f"The host's is not mounted. The image {self._policy.image} may have its own."
        if os.path.exists(real) and (verdict := self._by_another_name(real)):
            return verdict
        return self._of_missing(place, is_on_host=os.path.lexists(path))

    def _of_present(self, place: ResolvedPath) -> _Answer:
        assert place.mount
        mount, access = place.mount, _ACCESS[place.mount.access]
        if place.source and not permits(place.source, os.R_OK):
            return "absent", "Its permissions let nothing inside read it."
        if place.source and mount.access is not Access.READ and not permits(place.source, os.W_OK):
            return "read-only", "Its permissions let nothing inside write it."
        if place.path == self._checkout.root / ".git":
            access = "read-only" if self._preview.has_mounts else access
            return access, "It points to the session's own git directory; yours is never shown."
        if mount.target != self._checkout.root:
            return access, f"By the mount of {mount.target} ({mount.origin})."
        moved = "" if self._preview.has_mounts else " On this backend, the worktree has a path of its own."
        if self._policy.read_only:
            return access, f"The project is read-only ({self._policy.origins['read_only']}).{moved}"
        return access, f"It is a copy in the session's worktree. Yours changes only by a merge.{moved}"

    def _by_another_name(self, real: Path) -> _Answer | None:
        for place in self._preview.elsewhere(real):
            if place.source and place.exists:
                verdict, reason = self._of_present(place)
                return verdict, f"Inside, it is at {place.path}\n  {reason}"
        for grant in map(parse_grant, self._policy.grants):
            text, writable = split_access(grant.target)
            if grant.kind is Kind.PATH and real.is_relative_to(top := host_path(self._checkout.root, text)):
                there = GRANTS / "*" / real.relative_to(top.parent)
                return "writable" if writable else "read-only", f"Inside, it is at {there}\n  By a grant."
        for name, content in self._planned.home_files.items():
            if Path(os.path.realpath(Path.home() / name)) == real:
                if read_head(real, len(content) + 1) == content:
                    return "writable", f"Inside, it is at {HOME / name}\n  It is a copy; yours never changes."
                return "absent", f"The session has a {name} of its own, made in part from yours."
        return None

    def _of_missing(self, place: ResolvedPath, *, is_on_host: bool) -> _Answer:
        root = self._checkout.root
        if parts := self._preview.parts_below(place.path):
            return "absent", f"Only these parts of it are there: {', '.join(map(str, parts))}."
        in_worktree = place.mount and place.mount.target == root
        if in_worktree and (why := self._why_left_out(place.path, is_on_host)):
            return "absent", why
        if is_on_host and (denied := denial_overlapping(self._policy.ceiling, place.path)):
            return "absent", self._policy.ceiling.says(f"denies the path {denied}, so this cannot be mounted")
        if is_on_host and self._policy.ceiling.forbids_all("mounts"):
            return "absent", self._policy.ceiling.says("allows no mount")
        if is_on_host:
            return "absent", "It is not mounted. --mount would show it."
        if place.mount and (access := self._preview.access_to_new(place.path)):
            return _ACCESS[access], "Nothing is there yet, and it can be made."
        return "absent", "Nothing is there, and it cannot be made."

    def _why_left_out(self, path: Path, is_on_host: bool) -> str:
        root = self._checkout.root
        name = str(path.relative_to(root))
        if ".git" in path.relative_to(root).parts:
            return "The session has a git directory of its own; yours is never shown."
        if secret_files.is_secret(name, lambda _: read_head(path, 1 << 16)):
            if not secret_files.matches(name, self._policy.reveal):
                return "It looks like a secret. The setting `reveal` would show it."
        elif any(f"{name}/".startswith(f"{each.rstrip('/')}/") for each in self._checkout.ignored()):
            if not secret_files.matches(name, self._policy.carry):
                return "Git ignores it. The setting `carry` would bring it."
        elif secret_files.encrypts(
            self._checkout.attributes([name], "filter").get(name, {}).get("filter", "")
        ):
            return "Git keeps it encrypted. The setting `reveal` would show it."
        return "It is left out of the worktree. A session lists such files when it starts." * is_on_host
