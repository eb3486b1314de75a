"""Builds the git directory that the agent sees, and checks the refs that are read back from it."""

import os
import re
from collections.abc import Mapping

from containment.inside.workspace.objects import LOW_MEMORY_CONFIG, OBJECT_NAME
from containment.inside.workspace.protocol import RawRefs
from containment.workspace import history
from containment.workspace.checkout import Checkout
from containment.workspace.git import Git, nul_terminated
from containment.workspace.layout import ALTERNATES, HISTORY, WorkspaceLayout, format_settings
from containment.workspace.state import AgentRefs

MAX_REFS = 1000
_REF = re.compile(r"refs(/[^\x00-\x20\x7f~^:?*\[\\/.][^\x00-\x20\x7f~^:?*\[\\/]*)+")


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _without_login(url: str) -> str:
    """Strip the login from a remote's URL, as it may be a token. An SSH user name is no secret, and stays."""
    helper, address = re.findall(r"(?s)^((?:[\w+.-]+::)*)(.*)", url)[0]
    if helper.startswith("ext::"):  # a whole command line
        return "ext::"
    scheme, rest = re.findall(r"(?s)^((?:[\w+.-]+://)*)(.*)", address)[0]
    if not (helper or scheme) and rest.startswith(("/", ".", "~")):
        return url
    login, at, place = rest.rpartition("@")
    is_ssh = "ssh" in scheme.lower() or not (helper or scheme)
    if at and re.match(r"[^:@]*/|[^:@]*:\d+/", login):  # this @ lies in the path
        login, at, place = "", "", rest
    user = login.partition(":")[0] + at if is_ssh else ""
    return f"{helper}{scheme}{user}{re.split('[?#]', place)[0]}"


def template(checkout: Checkout, shallow: bytes) -> dict[str, bytes]:
    """Return the files that a private git directory starts with: no credential helpers, hooks or logins."""
    lines = ["logAllRefUpdates = true"]
    shared = {name: checkout.settings.get(f"core.{name}") for name in ("autocrlf", "eol")}
    lines += [f"{name} = {quoted(value)}" for name, value in shared.items() if value is not None]
    lines += [setting.removeprefix("core.") for setting in LOW_MEMORY_CONFIG]
    lines += ["[gc]", "auto = 0"]
    for name, url in checkout.named_remotes().items():
        lines += [f"[remote {quoted(name)}]", f"url = {quoted(_without_login(url))}"]
        lines += [f"fetch = {quoted(f'+refs/heads/*:refs/remotes/{name}/*')}"]
        lines += ["promisor = true"] if history.is_partial(checkout) else []
    config = format_settings(checkout.object_format) + os.fsencode("\n".join(lines) + "\n")
    files = {"config": config, "info/exclude": checkout.exclusions()}
    if checkout.common_directory and os.path.isfile(own := checkout.common_directory / "info/attributes"):
        files["info/attributes"] = own.read_bytes()
    return files | ({"shallow": shallow} if shallow else {})


def is_partial(layout: WorkspaceLayout) -> bool:
    """Whether the session began in a partial clone, so that its history may lack blobs."""
    return b"\npromisor = true" in (layout.template / "config").read_bytes()


def files_for(
    layout: WorkspaceLayout, lent: Mapping[str, str], refs: AgentRefs, *, whole: bool
) -> dict[str, bytes]:
    """Return the files that give the agent's git these refs; if `whole`, with the template's too."""
    files = {}
    if whole:
        paths = (path for path in layout.template.rglob("*") if path.is_file())
        files = {str(path.relative_to(layout.template)): path.read_bytes() for path in paths}
        files[ALTERNATES] = f"{HISTORY}\n".encode()  # absolute, as some git libraries insist
    named = {name: tip for name, tip in {**lent, **refs.refs}.items() if name != "HEAD"}
    files["packed-refs"] = os.fsencode("".join(f"{tip} {name}\n" for name, tip in named.items()))
    if refs.stashes:
        olds = ["0" * len(refs.stashes[0][0]), *(tip for tip, _ in refs.stashes)]
        log = (
            f"{old} {tip} agent <> 1 +0000\t{text}\n"
            for old, (tip, text) in zip(olds, refs.stashes, strict=False)
        )
        files |= {"logs/refs/stash": os.fsencode("".join(log)), "refs/stash": f"{olds[-1]}\n".encode()}
    files["HEAD"] = os.fsencode(f"ref: {refs.head}\n" if refs.head.startswith("refs/") else f"{refs.head}\n")
    return files


def write_index(git: Git, layout: WorkspaceLayout, commit: str | None) -> None:
    """Reset git's index to the commit."""
    if not commit:
        git.run("read-tree", "--empty")
        return
    git.run("read-tree", "--reset", "-i", commit)
    mark_absent(git, layout)


def mark_absent(git: Git, layout: WorkspaceLayout) -> None:
    """Mark the files that stay out as skip-worktree, so that git inside does not report them deleted."""
    if absent := set(os.fsdecode(layout.absent.read_bytes()).split("\0")[:-1]):
        tracked = absent.intersection(git.names("ls-files", "-z"))
        git = git.with_env(GIT_WORK_TREE=layout.template)
        git.run("update-index", "--skip-worktree", "-z", "--stdin", input=nul_terminated(tracked))


def parse_refs(raw: RawRefs | None, lent: Mapping[str, str]) -> AgentRefs | None:
    """Keep the well-formed refs among those that the helper read. Returns None if HEAD is malformed."""
    if not raw or not (OBJECT_NAME.fullmatch(raw.head) or _is_ref(raw.head)):
        return None
    refs = {name: tip for name, tip in raw.refs.items() if _is_ref(name) and OBJECT_NAME.fullmatch(tip)}
    own = sorted((name, tip) for name, tip in refs.items() if lent.get(name) != tip)
    stashes = [[tip, it.partition("\n")[0][:200]] for tip, it in raw.stashes if OBJECT_NAME.fullmatch(tip)]
    commit = raw.head if OBJECT_NAME.fullmatch(raw.head) else refs.get(raw.head)
    return AgentRefs(raw.head, commit, dict(own[:MAX_REFS]), stashes[-MAX_REFS:])


def _is_ref(name: str) -> bool:
    return len(name) < 1000 and bool(_REF.fullmatch(name)) and ".." not in name
