"""Lists the parts of the project that a session does not get, each with a way to let it in."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from containment import directories
from containment.host.exposure import overlap
from containment.host.sensitive_places import secret_places
from containment.host.system import is_system
from containment.inside.workspace.entries import MAX_FILE_SIZE, is_under
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount
from containment.policy.policy import Policy
from containment.workspace import copies, githooks, history
from containment.workspace.checkout import Checkout
from containment.workspace.git import Git
from containment.workspace.layout import ALTERNATES, format_settings, write_git_directory
from containment.workspace.secret_files import is_hidden_file, is_secret_name, matches
from containment.workspace.snapshot import take_snapshot
from containment.workspace.state import Omissions


def of_session(
    checkout: Checkout, policy: Policy, mounts: Sequence[Mount], omitted: Omissions, carried: Sequence[str]
) -> list[LeftOut]:
    """List what a session lacks. `mounts` are those that it has besides the policy's."""
    ignored = (path for path in checkout.ignored() if not path.endswith("/"))
    tops = set(carried)
    secrets = [it for it in ignored if is_hidden_file(it, checkout.root / it) and not is_under(it, tops)]
    secrets += copies.withheld(checkout.root, carried, policy.reveal)
    return [
        *(_hidden(path, policy.reveal) for path in sorted({*omitted.hidden, *secrets})),
        *map(_unread, omitted.unread),
        *_links(checkout, policy, [*policy.mounts, *mounts], omitted.links),
        *_of_repository(checkout, policy),
    ]


def of_new_session(checkout: Checkout, policy: Policy, mounts: Sequence[Mount]) -> list[LeftOut]:
    """List what a session would lack if it started now, without creating one."""
    with tempfile.TemporaryDirectory(prefix="containment-") as spare:
        common, files = checkout.common_directory, {"config": format_settings(checkout.object_format)}
        files |= {ALTERNATES: os.fsencode(common / "objects")} if common else {}
        write_git_directory(store := Path(spare), files)
        snapshot = take_snapshot(checkout, Git.isolated(store), policy.reveal, fixtures=policy.full_history)
    carried = copies.ignored_matches(checkout, policy.carry, policy.reveal)
    of_hooks = githooks.find(checkout, checkout.root).left_out
    return of_session(checkout, policy, mounts, snapshot.omissions(), carried) + of_hooks


def _hidden(path: str, reveal: Sequence[str]) -> LeftOut:
    if matches(path, reveal):
        advice = "Remove the agent's file inside, or start a new session."
        return LeftOut(path, "It is revealed, but the agent has a file of its own there.", advice=advice)
    # A pattern with no slash would match at any depth.
    pattern = path if "/" in path else f"./{path}"
    return LeftOut(path, "It is hidden, since it looks like a secret.", "reveal", (pattern,))


def _unread(path: str) -> LeftOut:
    if path.endswith("/"):
        reason = "It is another worktree, or a repository that git cannot read."
        return LeftOut(path, reason, advice="Start a session in that folder.")
    reason = f"It is unreadable, named like .git, or untracked and over {MAX_FILE_SIZE >> 20} MiB."
    return LeftOut(path, reason, advice="A large file comes in if git ignores it and `carry` names it.")


def _links(
    checkout: Checkout, policy: Policy, mounts: Sequence[Mount], links: dict[str, str]
) -> Iterator[LeftOut]:
    """Report links out of the project. The project chooses their targets, so none is read or mounted."""
    for path, text in links.items():
        target = Path(os.path.normpath((checkout.root / path).parent / text))
        if target.is_relative_to(checkout.root) or not os.path.exists(target):
            continue
        reason = f"It is a link to {target}, outside the project."
        if not policy.capabilities.mounts and not os.path.isabs(text):
            advice = "On this backend the worktree lies elsewhere, so only an absolute link can lead out."
            yield LeftOut(path, reason, advice=advice)
        elif (
            is_system(target)
            or target == Path(os.devnull)
            or any(target.is_relative_to(mount.target) for mount in mounts)
        ):
            continue
        elif _is_sensitive(target.resolve(), checkout) or ":" in str(target):
            yield LeftOut(path, reason, advice="That place may hold secrets. Mount it only if you mean to.")
        else:
            value = str(target) if os.path.isabs(text) else os.path.relpath(target, checkout.root)
            yield LeftOut(path, reason, "mounts", (value,))


def _is_sensitive(target: Path, checkout: Checkout) -> bool:
    guarded = [*secret_places(), *directories.own_directories(), checkout.root]
    guarded += map(Path, ("/proc", "/sys", "/dev"))
    is_guarded = any(overlap(target, place.resolve()) for place in guarded)
    return is_guarded or is_secret_name(target.name)


def _of_repository(checkout: Checkout, policy: Policy) -> Iterator[LeftOut]:
    if checkout.has_jj:
        reason = "jj's history holds each form of your working copy, with its hidden files."
        yield LeftOut(".jj", reason, advice="Use git inside. jj takes up what you merge.")
    if policy.full_history and history.lacks_trees(checkout):
        yield LeftOut(
            "the git history",
            "This clone has no trees of earlier commits, so the agent gets only the current one.",
            advice="Clone with --filter=blob:none, or with no filter.",
        )
