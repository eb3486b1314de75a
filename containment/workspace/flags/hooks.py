"""Extracts the parts of settings files that make a tool run something, so that only those are flagged."""

import ast
import re
import tomllib
import warnings
from collections.abc import Callable

from containment.workspace.flags.change import FlagKind
from containment.workspace.flags.documents import from_json, lines, pick, strings
from containment.workspace.flags.npm_scripts import lifecycle

Parts = dict[str, object]
PartsReader = Callable[[str], Parts]

_USUAL_TOOLS = (
    "setuptools setuptools-scm wheel hatchling hatch-vcs flit-core poetry-core pdm-backend uv-build"
)
_USUAL_BACKENDS = (
    "setuptools.build_meta hatchling.build flit_core.buildapi poetry.core.masonry.api pdm.backend uv_build"
)
_HARMLESS_IN_EDITORS = re.compile(
    r"(?i)(editor|files|search|explorer|workbench|diffEditor|cSpell|emmet|markdown|python\.analysis)\."
    r"|(typescript|javascript)\.(preferences|format|suggest|inlayHints)\."
    r"|(tab_size|hard_tabs|soft_wrap|preferred_line_length|format_on_save|file_scan_exclusions)$"
)


def _package(text: str) -> Parts:
    trust = "trustedDependencies pnpm.onlyBuiltDependencies pnpm.*llow*Builds pnpm.configDependencies"
    return lifecycle(text) | pick(from_json(text), trust)


def _pyproject(text: str) -> Parts:
    document = tomllib.loads(text)
    required = strings(pick(document, "build-system.requires"))
    tools: Parts = {re.split(r"[^\w.-]", name)[0].lower(): True for _, name in required}
    hooks = (
        "build-system.build-backend build-system.backend-path tool.setuptools.cmdclass tool.poetry.build "
        "tool.hatch.build.hooks tool.hatch.build.targets.*.hooks tool.hatch.metadata.hooks "
        "tool.pdm.build.custom-hook tool.pdm.scripts.pre_* tool.pdm.scripts.post_* "
        "tool.poetry.requires-plugins"
    )
    found = tools | pick(document, hooks)
    if found.get("build-system.build-backend") in _USUAL_BACKENDS.split():
        del found["build-system.build-backend"]
    return {name: it for name, it in found.items() if name.replace("_", "-") not in _USUAL_TOOLS.split()}


def _setup(text: str) -> Parts:
    """A setup.py's code, less the plain values passed to setup(): a version or a dependency is routine."""

    def is_plain(node: ast.AST) -> bool:
        kinds = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Load)
        return all(isinstance(inner, kinds) for inner in ast.walk(node))

    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("setup", "setuptools.setup"):
            node.keywords = [
                it for it in node.keywords if it.arg in (None, "setup_requires") or not is_plain(it.value)
            ]
            return {"its code": ast.dump(tree)}
    is_installer = re.search(r"\b(setuptools|distutils)\b", text)
    return {"its code": ast.dump(tree)} if is_installer else {}


def _editor(text: str) -> Parts:
    """An editor's settings, less the known harmless ones: an extension may run a program from any other."""
    settings = from_json(text)
    if not isinstance(settings, dict):
        raise ValueError
    for name in [name for name in settings if name.startswith("[") and isinstance(settings[name], dict)]:
        settings |= settings.pop(name)
    return {name: value for name, value in settings.items() if not _is_harmless(name, value)}


def _is_harmless(name: str, value: object) -> bool:
    is_switch = isinstance(value, int) and not re.search("(?i)auto|trust", name)
    return is_switch or bool(_HARMLESS_IN_EDITORS.match(name))


def _toml_at(places: str) -> PartsReader:
    return lambda text: pick(tomllib.loads(text), places)


def _json_at(places: str) -> PartsReader:
    return lambda text: pick(from_json(text), places)


def _lines_with(pattern: str) -> PartsReader:
    """A reader of the lines that match. Each is named by the match alone, as the rest may be a secret."""

    def read(text: str) -> Parts:
        found: dict[str, list[str]] = {}
        for line in lines(text):
            if match := re.search(pattern, line):
                found.setdefault(match[0], []).append(line)
        return dict(found)

    return read


_INSTALL = "changes what is run when the project is installed or built: {}"
_MANAGERS = (
    r"(?i)script-?shell|node[-_]?options|(ignore|enable)[-_]?scripts|onload-script|yarn-?path|pnpmfile|^git\b"
    r"|^plugins|(only|allow(All)?)Buil\w+|configDependencies"
)
_AT_INSTALL: dict[str, PartsReader] = {
    r"package\.json": _package,
    r"pyproject\.toml": _pyproject,
    r"setup\.py": _setup,
    r"cargo\.toml": _toml_at("package.build lib.proc-macro build-dependencies"),
    r"composer\.json": _json_at("scripts.pre-* scripts.post-* config.allow-plugins"),
    r"\.npmrc|\.yarnrc(\.yml)?|pnpm-workspace\.yaml": _lines_with(_MANAGERS),
}
# Each row: a pattern for the file's name, the kind of flag, what reads its parts, and the flag's text.
RULES: tuple[tuple[str, FlagKind, PartsReader, str], ...] = (
    *((name, FlagKind.INSTALL, read, _INSTALL) for name, read in _AT_INSTALL.items()),
    (
        r"package\.json",
        FlagKind.HOOK,
        _json_at("husky simple-git-hooks lint-staged gitHooks pre-commit"),
        "changes what is run when you commit: {}",
    ),
    (
        r"\.gitattributes",
        FlagKind.HOOK,
        _lines_with(r"(?<=\s)([-!]filter|filter=(?!lfs\b)\S*)"),
        "changes which program git runs on files: {}",
    ),
    (r"\.(vscode|zed)/settings\.json", FlagKind.EDITOR, _editor, "your editor may run what this names: {}"),
    (
        r"\.?mise(\.\w+)?\.toml|\.?mise/config\.toml",
        FlagKind.SHELL,
        _toml_at("env hooks plugins watch_files"),
        "changes what your shell does when you enter the folder: {}",
    ),
)
