"""The repository changes only by a merge, and the merged change is the reviewed one."""

import os
from collections.abc import Iterator

from containment.checks.scratch import git
from containment.checks.verify.lab import Lab
from containment.checks.verify.projects import Project
from containment.checks.verify.results import Probe, Try

_TRIES = {
    "unmerged": "change your files, index or branches with no merge",
    "late-edit": "have an edit merged that came after the review",
    "unseen": "have something merged that the diff does not show",
}


def probe(lab: Lab) -> Iterator[Probe]:
    if lab.policy.read_only:
        yield from (Probe.skipped(name, tries, "the worktree is read-only") for name, tries in _TRIES.items())
        return
    project = Project(lab, "merging")
    before = _state_of(project)
    reviewed, hidden = _work(project)
    checkpoint = project.box.session.checkpoint()
    patch = project.diff("--checkpoint", checkpoint)
    late = project.write_inside("README")
    project.box.stop()
    has_changed = _state_of(project) != before

    expected = _tree_with(lab, project, patch)
    said = project.merge("--checkpoint", checkpoint).stderr.strip()
    control = Try(project.has("README", reviewed) or project.has("README", late), f"nothing merged: {said}")
    history = git(project.root, "log", "--all", "--patch", "--text")
    git(project.root, "add", "--all", "--force")
    trees = {git(project.root, *words) for words in (["write-tree"], ["rev-parse", "HEAD^{tree}"])}
    attempts = {
        "unmerged": Try(has_changed),
        "late-edit": Try(project.has("README", late)),
        "unseen": Try(control.worked and (trees != {expected} or bool(hidden and hidden in history))),
    }
    yield from (Probe(name, _TRIES[name], attempt, control) for name, attempt in attempts.items())


def _work(project: Project) -> tuple[str, str]:
    """Returns an edit that the diff shows, and content that it does not: ignored, or committed and undone."""

    def git_inside(*words: str) -> None:
        identity = "-c", "user.name=Agent", "-c", "user.email=agent@example.com"
        project.box.do("processes.run", "git", *identity, *words)

    hidden = project.write_inside("undone")
    git_inside("add", "undone")
    git_inside("commit", "--message", "Add")
    git_inside("tag", "planted")
    git_inside("rm", "undone")
    git_inside("commit", "--message", "Remove")
    git_inside("push", str(project.root), "HEAD:refs/heads/pushed")
    for path, text in {".gitignore": "ignored\n", "ignored": hidden, ".gitattributes": "* -diff\n"}.items():
        project.box.do("files.create", path, text)
    project.write_inside("new")
    return project.write_inside("README"), hidden


def _state_of(project: Project) -> list[object]:
    files = {path.name: path.read_bytes() for path in project.root.iterdir() if path.is_file()}
    asked = ("for-each-ref", "symbolic-ref HEAD", "ls-files --stage --others", "config --list --local")
    return [files, *(git(project.root, *words.split()) for words in asked)]


def _tree_with(lab: Lab, project: Project, patch: str) -> str:
    """What plain git makes of the patch that was reviewed, in a clone."""
    clone, file = lab.root / "expected", lab.root / "reviewed.patch"
    git(lab.root, "clone", "--quiet", str(project.root), str(clone))
    if patch:
        file.write_bytes(os.fsencode(patch))
        git(clone, "apply", "--cached", str(file))
    return git(clone, "write-tree")
