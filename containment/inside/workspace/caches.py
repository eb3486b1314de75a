"""Recognises caches and build output, which a tool can make again. Anything in doubt is kept as work."""

from collections.abc import Collection, Container

_FOLDERS = frozenset(
    """
    .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .eggs .pytype .pyre .benchmarks htmlcov
    node_modules .nyc_output .next .nuxt .svelte-kit .turbo .parcel-cache .angular .vite .astro .cache
    .gradle .kotlin .dart_tool .zig-cache .stack-work dist-newstyle .elixir_ls .phpunit.cache CMakeFiles
    lcov-report
    """.split()  # noqa: SIM905
)
_FILES = frozenset(
    """
    .coverage coverage.xml coverage.out lcov.info junit.xml .eslintcache .stylelintcache .rspec_status
    .phpunit.result.cache .dmypy.json .testmondata .DS_Store coverage-final.json clover.xml
    """.split()  # noqa: SIM905
)
_ENDINGS = (".pyc", ".pyo", ".o", ".class", ".beam", ".gcda", ".gcno", ".tsbuildinfo", ".nbi", ".nbc")
_IN_VIRTUAL_ENVIRONMENT = frozenset(
    "pyvenv.cfg bin lib lib64 include share etc man .gitignore .lock CACHEDIR.TAG".split()  # noqa: SIM905
)
# These names are common, so the file beside the folder decides.
_MANIFESTS = {
    "target": ("Cargo.toml", "pom.xml", "build.sbt"),
    "build": ("build.gradle", "build.gradle.kts"),
    "_build": ("mix.exs", "dune-project", "rebar.config"),
    "deps": ("mix.exs",),
    "vendor": ("composer.json", "Gemfile"),
    ".build": ("Package.swift",),
    "coverage": ("package.json", "Gemfile"),
    "test-results": ("package.json",),
    "playwright-report": ("package.json",),
}


def is_cache_file(name: str) -> bool:
    return name in _FILES or name.endswith(_ENDINGS) or name.startswith(".coverage.")


def is_cache_folder(name: str, children: Collection[str], siblings: Container[str]) -> bool:
    """Judge a folder by its name, the names in it and the names beside it."""
    if "pyvenv.cfg" in children:  # after `python -m venv .`, the folder holds the project too
        return _IN_VIRTUAL_ENVIRONMENT.issuperset(children)
    return (
        name in _FOLDERS
        or name.endswith(".egg-info")
        or "CACHEDIR.TAG" in children
        or ("CMakeCache.txt" in children and "CMakeLists.txt" not in children)
        or any(manifest in siblings for manifest in _MANIFESTS.get(name, ()))
    )
