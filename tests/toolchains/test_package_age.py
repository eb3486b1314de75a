"""`min_package_age` reaches each package manager in its own setting, and loosens none."""

import json
import re
import tomllib

import pytest

from containment.host.toolchains.package_age import DAY, age_of
from containment.inside.install_scripts.python_versions import newest
from tests.toolchains.asking import surveyed
from tests.toolchains.registries import wheel
from tests.toolchains.releases import days_ago

WEEK = {".containment.toml": 'min_package_age = "7d"'}
VERSION = "node -p \"require('alpha/package.json').version\""


def days_in(found, name, key):
    """The days that each value of a key stands for, in a file of HOME."""
    values = re.findall(rf"""(?m)^\W*{key}"?\s*[=:]\s*"?([^"\n,]+)""", found.home_files[name].decode())
    unit = {".npmrc": DAY, ".bunfig.toml": 1, ".bundle/config": DAY, ".config/pypoetry/config.toml": DAY}
    return [round(age_of(value, unit.get(name, 60)) / DAY) for value in values]


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["npm", "pnpm"])
def test_a_young_version_is_passed_over_unless_the_project_is_stricter_still(
    person, releases, with_tool, manager
):
    with_tool("pnpm")
    for version, age in (("1.0.0", 60), ("2.0.0", 20), ("3.0.0", 2)):
        releases.add_npm("alpha", version, age=age)
    script = f"{manager} add -s alpha && {VERSION}"
    person.commit({"package.json": "{}"})
    assert person.sh(script).stdout == "3.0.0\n"
    person.commit(WEEK)
    assert person.sh(script).stdout == "2.0.0\n"
    person.commit({".npmrc": f"before={days_ago(30)}" if manager == "npm" else "minimum-release-age=43200"})
    result = person.sh(script)
    assert result.stdout == "1.0.0\n" and "sets its own minimum package age in .npmrc" in result.stderr


@pytest.mark.slow
def test_uv_passes_over_a_young_version_and_leaves_the_lock_file_alone(person, releases, with_uv):
    releases.add_python("young", "young-1.0-py3-none-any.whl", wheel("young"), age=2)
    releases.add_python("old", "old-1.0-py3-none-any.whl", wheel("old"))
    releases.add_python("undated", "undated-1.0-py3-none-any.whl", wheel("undated"), age=None)
    project = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["old"]'
    person.write({"pyproject.toml": project})
    person.call("uv", "lock")
    person.commit({})
    script = "uv sync -q --locked && uv pip install -q young && uvx -q young"
    (person.home / ".local/bin/uvx").write_text('#!/bin/sh\nexec "${0%x}" tool run "$@"\n')
    (person.home / ".local/bin/uvx").chmod(0o755)
    assert person.sh(script).stdout == "young ran\n"
    person.commit({".containment.toml": 'min_package_age = "7d"\ninstall_scripts = false'})
    script = """uv sync -q --locked && git diff --exit-code && ! uv pip install young && ! uvx young &&
        ! uv pip install undated && uvx -q old"""
    result = person.sh(script)
    assert result.stdout == "old ran\n" and "This index gives no dates" in result.stderr
    assert "does not hold for" in result.stderr and "uv add, lock and sync" in result.stderr


SETTINGS = [
    (".npmrc", "(?:min-release-age|before)"),
    (".config/pnpm/rc", "minimum-release-age"),
    (".config/pnpm/config.yaml", "minimumReleaseAge"),
    (".yarnrc.yml", "npmMinimalAgeGate"),
    (".bunfig.toml", "minimumReleaseAge"),
    (".config/pip/pip.conf", "uploaded-prior-to"),
    (".config/uv/uv.toml", "exclude-newer"),
    (".config/pypoetry/config.toml", "min-release-age"),
    (".cargo/config.toml", "global-min-publish-age"),
    (".bundle/config", "BUNDLE_COOLDOWN"),
]


@pytest.mark.parametrize("level", ["hardened", "paranoid"])
def test_the_strict_levels_set_a_week_everywhere(person, level):
    person.commit({"Gemfile": ""})
    found = surveyed(person, level=level)
    assert {name: days_in(found, name, key) for name, key in SETTINGS} == {name: [7] for name, _ in SETTINGS}
    usual = surveyed(person)
    assert not any(days_in(usual, name, key) for name, key in SETTINGS if name in usual.home_files)


@pytest.mark.parametrize("days", [1, 30])
def test_the_stricter_of_the_persons_own_setting_and_ours_applies(person, days):
    person.commit(WEEK | {"Gemfile": "", "pyproject.toml": ""})
    own = {
        ".npmrc": f"before={days_ago(days)}\nminimum-release-age={days * 1440}\nsave-exact=true",
        ".yarnrc.yml": f"npmMinimalAgeGate: {days}d",
        ".bunfig.toml": f"install.minimumReleaseAge = {days * DAY}",
        "pip.conf": f"[install]\nuploaded-prior-to = P{days}D\n",
        ".config/uv/uv.toml": f'[pip]\nexclude-newer = "{days} days"',
        ".bundle/config": f'BUNDLE_COOLDOWN: "{days}"',
    }
    person.write(own, person.home)
    variables = {
        "POETRY_SOLVER_MIN_RELEASE_AGE": str(days),
        "CARGO_REGISTRY_GLOBAL_MIN_PUBLISH_AGE": f"{days} days",
    }
    found = surveyed(person, variables)
    for name, key in SETTINGS:
        assert days_in(found, name, key) in ([max(days, 7)], [max(days, 7) + 1] * (name == ".npmrc")), name
    assert not set(variables) & set(found.environment) and b"save-exact" in found.home_files[".npmrc"]


def test_a_projects_stricter_cutoff_is_not_overridden_for_uv_pip(person):
    person.commit(WEEK | {"pyproject.toml": '[tool.uv]\nexclude-newer = "4 weeks"', "uv.lock": ""})
    found = surveyed(person)
    assert days_in(found, ".config/uv/uv.toml", "exclude-newer") == [28]
    assert set(tomllib.loads(found.home_files[".config/uv/uv.toml"].decode())) == {"pip"}
    assert not any("uv add" in notice for notice in found.notices)


def test_the_managers_in_use_that_lack_the_setting_are_named_and_an_old_npm_gets_a_date(person):
    person.commit(WEEK | dict.fromkeys(("go.mod", "yarn.lock", "pnpm-lock.yaml"), ""))
    for name, version in (("yarn", "1.22.22"), ("pnpm", "10.16.0"), ("npm", "10.9.0")):
        files = {"package.json": json.dumps({"name": name, "version": version}), f"bin/{name}": "#!/bin/sh"}
        person.write(files, person.home / name)
        (person.home / name / "bin" / name).chmod(0o755)
        person.environment["PATH"] = f"{person.home}/{name}/bin:{person.environment['PATH']}"
    found = surveyed(person)
    (notice,) = (it for it in found.notices if "minimum package age" in it)
    assert "Yarn before 4.10 (yours is 1.22.22); Go, " in notice and "pnpm" not in notice
    assert days_in(found, ".npmrc", "before") == [7] and b"min-release" not in found.home_files[".npmrc"]


@pytest.mark.parametrize(
    ("value", "days"),
    [
        ("P2D", 2),
        ("PT48H", 2),
        ("P1DT24H", 2),
        ("1 week", 7),
        ("2 months", 60),
        (2880, 2),
        ("soon", 0),
        (None, 0),
    ],
)
def test_each_way_of_writing_an_age_is_understood(value, days):
    assert age_of(value, 60) == days * DAY


@pytest.mark.parametrize(
    ("specifier", "version"),
    [
        ("", "2.0.post1"),
        ("<2", "1.10"),
        ("==1.9.0", "1.9"),
        ("~=1.9", "1.10"),
        ("==1.*,!=1.10", "1.9"),
        (">2.1", "3.0rc1"),
        (">4", None),
    ],
)
def test_the_source_that_an_install_would_take_is_picked(specifier, version):
    assert newest(["1.9", "1.10", "2.0", "2.0.post1", "3.0.dev1", "3.0rc1", "odd"], specifier) == version


def test_a_resume_without_the_settings_leaves_none_of_their_values(person):
    person.commit({".containment.toml": 'min_package_age = "7d"\ninstall_scripts = false'})
    search = "grep -rliE 'release-?age|before=|ignore-?scripts|prior-to|exclude-newer' ~ | wc -l"
    assert int(person.sh(f"echo own > ~/.own; echo work > file; {search}", "--name", "s").stdout) > 5
    person.commit({".containment.toml": ""})
    assert person.inside("s", f"cat ~/.own; {search}").stdout == "own\n0\n"
