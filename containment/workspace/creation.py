"""Creates a session's store and worktree. The host writes directly, since no agent has had them yet."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.workspace.entries import POPULATED_MARKER, Listing, parents_of
from containment.text import plain
from containment.workspace import copies, history, private_git, project, spares
from containment.workspace.checkout import Checkout
from containment.workspace.git import Git, difference, nul_terminated
from containment.workspace.layout import (
    ALTERNATES,
    PRIVATE_GIT,
    WorkspaceLayout,
    format_settings,
    store_settings,
    write_files,
    write_git_directory,
)
from containment.workspace.snapshot import (
    CheckoutSnapshot,
    snapshot_commit,
    snapshot_differences,
    take_snapshot,
)
from containment.workspace.state import AgentRefs, Checkpoint, WorkspaceState

Progress = Callable[[str], None]  # called before each step that may take a while
_HISTORY_ALTERNATE = b"../../history\n"
_MANY_FILES = 2000
_MAX_WORKERS = 8
_INDEX_ENTRY = 90  # bytes, roughly


def create(
    layout: WorkspaceLayout,
    checkout: Checkout,
    name: str,
    *,
    from_ref: str | None = None,
    full_history: bool = True,
    fixtures: bool | None = None,
    reveal: Sequence[str] = (),
    carry: Sequence[str] = (),
    use_spare: bool = False,
    progress: Progress = lambda text: None,
    read_files: Callable[[Git], CheckoutSnapshot] | None = None,
) -> list[str]:
    """Make a session's store, worktree and state from a checkout. Returns notices for the person.

    `carry` names ignored files that are copied in and never merge. `fixtures` shows committed test files
    whatever their names; by default it goes with `full_history`. `read_files` puts the first files in the
    store, in place of the checkout's. With `use_spare`, a large project takes its spare worktree, and orders
    the next.
    """
    fixtures = full_history if fixtures is None else fixtures
    refs, full_history = checkout.refs(), full_history and not history.lacks_trees(checkout)
    origin = checkout.resolve(from_ref) if from_ref else refs.get("HEAD")
    if from_ref and not origin:
        raise ContainmentError(
            f"{from_ref!r} names no commit here.", "Give --from a branch, a tag or a commit."
        )
    offered = refs.items() if full_history else ()
    lent = {ref: tip for ref, tip in offered if ref.startswith(("refs/heads/", "refs/tags/"))}
    lent |= {"HEAD": origin} if origin else {}
    history.lend(checkout, list(lent.values()), layout.history, full=full_history, progress=progress)
    branch = f"refs/heads/containment/{name}"
    start = AgentRefs(branch, origin, {branch: origin} if origin else {})
    shallow = history.shallow_commits(checkout) if full_history or not origin else f"{origin}\n".encode()
    store = _write_store(layout, start, shallow, checkout.object_format)
    remote = {ref: tip for ref, tip in offered if ref.startswith("refs/remotes/")}
    present = store.sizes(remote.values())
    lent |= {ref: tip for ref, tip in remote.items() if tip in present}
    # A branch called "containment" would stand in the way of ours, and one of our very name is replaced.
    lent = {ref: tip for ref, tip in lent.items() if ref not in (branch, *parents_of(branch))}

    count = _rough_count(checkout)
    early = origin if count > _MANY_FILES else None
    use_spare = use_spare and count > spares.MIN_FILES
    if early:
        progress("Reading your checkout")
    differing = spares.take(layout, checkout, early) if early and use_spare else None
    with _early_checkout(layout, early) as written:
        base = None
        if read_files:
            snapshot = read_files(store)
        elif from_ref and origin:
            progress(f"Reading {from_ref}")
            snapshot = snapshot_commit(checkout, store, reveal, origin, fixtures=fixtures)
        elif written and differing is not None:
            snapshot, base = snapshot_differences(
                checkout, store, reveal, written, differing, fixtures=fixtures
            )
        else:
            announce = partial(progress, "Reading your checkout")
            snapshot = take_snapshot(checkout, store, reveal, announce, fixtures=fixtures)
        base = base or _write_tree(store.without_fsync(), snapshot.files, written)
        carried = [it for it in copies.ignored_matches(checkout, carry, reveal) if it not in snapshot.files]
    if len(snapshot.files) > _MANY_FILES:
        progress(f"Checking out {len(snapshot.files):,} files")
    elif carried:
        progress(f"Copying {first_few(carried)}")
    unchanged = snapshot.converted - snapshot.maybe_modified  # git inside has no filter to tell that they are
    absent = [*snapshot.hidden, *snapshot.left_out, *snapshot.sparse, *snapshot.repositories, *unchanged]
    layout.absent.write_bytes(nul_terminated(absent))
    write_files(layout.template, private_git.template(checkout, shallow))
    first = Checkpoint("c1", "start", time.time(), base, start)
    state = WorkspaceState(
        name, str(checkout.root), checkout.is_repository, base, origin, lent, list(reveal), carried, [first]
    )
    state.mark, state.reflog = project.mark_of(checkout), project.first_reflog_entry(checkout)
    state.omitted, state.shows_fixtures, state.is_from_commit = snapshot.omissions(), fixtures, bool(from_ref)
    populate(layout, state, written)
    if checkout.directory.is_relative_to(checkout.root) and checkout.directory != checkout.root:
        state.directory = str(checkout.directory.relative_to(checkout.root))
    state.save(layout)
    if early and use_spare:
        spares.order(layout, checkout, refs.get("HEAD", early))
    if operation := checkout.operation():
        return [f"Your checkout is in the middle of {operation}. The agent gets the files as they are."]
    return []


def _rough_count(checkout: Checkout) -> int:
    """Guess the number of tracked files. It is 0 in a sparse or partial clone, which may lack most."""
    index = (checkout.git_directory or checkout.root) / "index"
    is_whole = not checkout.config_bool("core.sparsecheckout") and not history.is_partial(checkout)
    return index.stat().st_size // _INDEX_ENTRY if is_whole and index.exists() else 0


@contextmanager
def _early_checkout(layout: WorkspaceLayout, commit: str | None) -> Iterator[str | None]:
    """Check out the commit, if there is one, while the block runs. Yields its tree, for `populate`.

    Of a spare's files, git keeps only those that are the commit's and whose times show no change.
    """
    if commit:
        workers = max(1, min((os.cpu_count() or 1) - 1, _MAX_WORKERS))  # one reads the checkout
        git = _git_on_seed_index(layout).with_config({"checkout.workers": str(workers)})
        with git.piped("read-tree", "--reset", "-u", commit):
            yield git.text("rev-parse", f"{commit}^{{tree}}")
    else:
        yield None


def _write_tree(store: Git, files: Listing, similar: str | None) -> str:
    if similar:
        return store.edit(similar, difference(store.listing(similar), files))
    with store.with_temporary_index() as git:
        git.stage(files)
        return git.text("write-tree")


def _write_store(layout: WorkspaceLayout, start: AgentRefs, shallow: bytes, object_format: str) -> Git:
    """Create the store, with the worktree registered as `git worktree add` would."""
    files = {
        **store_settings(object_format),
        ALTERNATES: _HISTORY_ALTERNATE,
        "worktrees/tree/HEAD": f"ref: {start.head}\n".encode(),
        "worktrees/tree/commondir": b"../..\n",
        "worktrees/tree/gitdir": os.fsencode(f"{layout.tree}/.git\n"),
    }
    files |= {name: f"{tip}\n".encode() for name, tip in start.refs.items()}
    write_git_directory(layout.store, files | ({"shallow": shallow} if shallow else {}))
    layout.gitfile.write_bytes(os.fsencode(f"gitdir: {PRIVATE_GIT}\n"))
    return Git.isolated(layout.store)


def host_gitfile(layout: WorkspaceLayout) -> bytes:
    """Return the worktree's `.git` on the host. It names the store, so git ignores the agent's settings."""
    return os.fsencode(f"gitdir: {layout.store}/worktrees/tree\n")


def _git_on_seed_index(layout: WorkspaceLayout) -> Git:
    return Git.isolated(layout.store).with_env(GIT_INDEX_FILE=layout.seed, GIT_WORK_TREE=layout.tree)


def populate(layout: WorkspaceLayout, state: WorkspaceState, written: str | None = None) -> None:
    """Write the last checkpoint into a worktree and a git directory that no agent has had.

    `written` is the tree of its commit, where that lies in the worktree already.
    """
    refs = state.checkpoints[-1].git
    seeded, seed, index = _git_on_seed_index(layout), layout.seed, layout.private / "index"
    write_git_directory(layout.private, private_git.files_for(layout, state.lent, refs, whole=True))
    if written:
        shutil.copy2(seed, index)
        with ThreadPoolExecutor(1) as pool:  # saves 15% of a start from a spare, if a file is hidden
            marking = pool.submit(private_git.mark_absent, seeded.with_env(GIT_INDEX_FILE=index), layout)
            populate_tree(layout, state, written)
        marking.result()
    else:
        populate_tree(layout, state)
        shutil.copyfile(seed, index)  # its times spare git inside a rehash
        _postdate(index)
        private_git.write_index(seeded.with_env(GIT_INDEX_FILE=index), layout, refs.commit)


def populate_tree(layout: WorkspaceLayout, state: WorkspaceState, written: str | None = None) -> None:
    """Write the last checkpoint and the carried files, leaving the agent's git directory alone."""
    if written != (tree := state.checkpoints[-1].tree):
        _postdate(layout.seed)
        _git_on_seed_index(layout).run("read-tree", "-m", "-u", tree)
    (layout.tree / ".git").write_bytes(host_gitfile(layout))
    write_helpers_git(layout)
    for path in copies.still_carried(state):
        copies.carry_at_first(Path(state.root, path), layout.tree, path, state.reveal)
    (layout.own / POPULATED_MARKER).touch()


def write_helpers_git(layout: WorkspaceLayout) -> None:
    write_git_directory(layout.own, helpers_git(layout))


def helpers_git(layout: WorkspaceLayout) -> dict[str, bytes]:
    """Return the helper's git directory. It ignores `__pycache__`, so that running tests is no change."""
    files = {"info/exclude": (layout.template / "info/exclude").read_bytes() + b"__pycache__/\n"}
    files["config"] = format_settings(Git.isolated(layout.store).object_format)
    if (layout.template / "shallow").exists():
        files["shallow"] = (layout.template / "shallow").read_bytes()
    return files | {ALTERNATES: _HISTORY_ALTERNATE}


def _postdate(index: Path) -> None:
    """Date an index ahead, or git rereads each file that is as new. Nobody else has written them."""
    with suppress(FileNotFoundError):
        os.utime(index, (0, time.time() + 2))


def first_few(paths: Sequence[str], most: int = 5) -> str:
    return plain(", ".join(paths[:most])) + (f" and {len(paths) - most:,} more" if len(paths) > most else "")
