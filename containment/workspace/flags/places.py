"""Flags files by their path alone, such as CI workflows, git hooks and agent settings."""

import re
from collections.abc import Iterator
from functools import lru_cache

from containment.inside.workspace.entries import parents_of
from containment.workspace.flags.change import ChangeSet, Flag, FlagKind

_HOOKS = "git or a hook manager runs this when you commit, check out or push"
_INSTALL = "this is run when the project is installed or built"
# Each pattern names a file or a folder at any depth, in any case, since some filesystems ignore case.
_PLACES = (
    (
        FlagKind.CI,
        "your CI runs this, with its secrets",
        r"\.(github|gitea|forgejo)/(workflows|actions)|\.gitlab-ci\.ya?ml|\.gitlab/ci|\.circleci|\.buildkite"
        r"|\.woodpecker|\.(travis|drone|cirrus|woodpecker|appveyor|readthedocs)\.ya?ml|jenkinsfile|\.ci"
        r"|\.?(azure|bitbucket)-pipelines(\.ya?ml)?|(appveyor|cloudbuild|buildspec|action)\.ya?ml"
        r"|\.semaphore|\.teamcity|\.tekton",
    ),
    (
        FlagKind.HOOK,
        _HOOKS,
        r"\.husky|\.huskyrc[^/]*|\.?git-?hooks|\.pre-commit-(config|hooks)\.ya?ml|prek\.toml|\.overcommit\.yml"
        r"|\.?lefthook(-local)?(\.(ya?ml|toml|jsonc?))?|\.lintstagedrc[^/]*|(lint-staged|husky)\.config\.\w+"
        r"|\.?simple-git-hooks\.\w+|\.cargo-husky|captainhook\.json",
    ),
    (
        FlagKind.INSTALL,
        _INSTALL,
        r"(?<!src/)build\.rs|(hatch|pdm)_build\.py|(site|user)customize\.py|binding\.gyp|extconf\.rb"
        r"|\.?pnpmfile\.[cm]?js|\.yarn/(plugins|releases)|\.pnp\.(cjs|loader\.mjs)|node_modules/\.(bin|hooks)"
        r"|gradlew(\.bat)?|gradle-wrapper\.jar|mvnw(\.cmd)?|\.mvn|\.cargo/config(\.toml)?",
    ),
    (
        FlagKind.EDITOR,
        "your editor can run this when it opens the project",
        r"\.vscode/(tasks|launch)\.json|[^/]*\.code-workspace|\.zed/(tasks|debug)\.json|\.devcontainer(\.json)?"
        r"|\.idea/(runconfigurations|tools|(workspace|watchertasks|startup)\.xml)|[^/]*\.run\.xml|\.helix"
        r"|\.dir-locals(-2)?\.el|\.(nvim|lazy)\.lua|\.(ex|nvim|vim|lvim)rc|[^/]*\.sublime-(project|build)"
        r"|\.(vscode|idea|zed)$",
    ),
    (
        FlagKind.SHELL,
        "your shell can run this when you enter the folder",
        r"\.envrc(\.(?!example|sample|template)\w+)?|\.direnv|\.autoenv[^/]*|(shell|devenv)\.nix",
    ),
    (
        FlagKind.AGENT,
        "agents on your machine obey this, and can run what it names",
        r"\.?mcp\.json|\.(claude|codex|gemini|opencode|cursor|windsurf|continue|roo|kiro|agents)|opencode\.jsonc?"
        r"|\.claude\.json|\.aider\.conf\.yml|\.(cursor|windsurf|cline)rules"
        r"|^(claude|agents|gemini)(\.(local|override))?\.md|(?-i:CLAUDE|AGENTS|GEMINI)\.md"
        r"|\.github/(copilot-instructions\.md|instructions|hooks|agents)",
    ),
    (FlagKind.POLICY, "this sets what later sessions may do", r"\.containment\.toml"),
)
_ANY = re.compile(
    "(?i)(?:^|/)(?:" + "|".join(f"(?P<{k.name}>{names})" for k, _, names in _PLACES) + ")(?:/|$)"
)
_TEXTS = {kind: text for kind, text, _ in _PLACES}
# Taking one of these away can lift a restriction. Nothing else that is deleted can run.
_RESTRICTING = (FlagKind.CI, FlagKind.HOOK, FlagKind.AGENT, FlagKind.POLICY)


@lru_cache(maxsize=4096)  # each commit asks about every link: with 1,000, this saves 4 ms a commit
def kind_of(path: str) -> FlagKind | None:
    match = _ANY.search(path)
    return FlagKind[match.lastgroup] if match and match.lastgroup else None


def flags(change: ChangeSet) -> Iterator[Flag]:
    named = dict(_named_elsewhere(change))
    for file in change.files:
        if file.new and (kind := kind_of(file.path)):
            yield Flag(file.path, kind, _TEXTS[kind])
        elif (kind := kind_of(file.old_path)) and kind in _RESTRICTING:
            yield Flag(file.path, kind, f"what {file.old_path} checks or forbids is taken away")
        for place in (file.path, *parents_of(file.path)) if file.new else ():
            if place in named:
                yield Flag(file.path, *named[place])


def _named_elsewhere(change: ChangeSet) -> Iterator[tuple[str, tuple[FlagKind, str]]]:
    """Ordinary paths that a link, an install script or the person's git settings point to."""
    for link, route in change.referring.routes.items():
        if route.destination and (kind := kind_of(link)):
            yield route.destination, (kind, f"{link} leads here: {_TEXTS[kind]}")
    for script, manifest in change.referring.install_scripts.items():
        yield script, (FlagKind.INSTALL, f"{manifest} runs this when the project is installed")
    for folder in change.project.hook_folders:
        yield folder, (FlagKind.HOOK, _HOOKS)
    for file in change.project.git_settings:
        yield file, (FlagKind.HOOK, "your git takes settings from this, and runs what they name")
