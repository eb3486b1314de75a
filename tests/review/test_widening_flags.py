"""A change is flagged if, and only if, the next session would get more of the checkout."""

import os
from typing import NamedTuple

import pytest

from containment.host.toolchains.dependencies import dependency_folders
from containment.workspace.flags import FlagKind, commit_flags, flags_for
from containment.workspace.merge import Merged, Mode
from tests.support.bench import Bench, files_in

PRIVATE = "for the person's eyes only\n"
CRYPT = "vault filter=git-crypt\n"


class Case(NamedTuple):
    committed: dict
    private: str  # a file on the person's disk
    script: str
    flagged: str | None = None
    mode: Mode = Mode.APPLY
    setup: str = "true"  # runs in the checkout


def ignoring(rules, private, *rest, **options):
    return Case({".gitignore": rules}, private, *rest, **options)


CASES = {
    "rule removed": ignoring("a\nnotes\n", "notes", "echo a > .gitignore", ".gitignore"),
    "rule negated": ignoring("*.db\n", "x/a.db", "echo '!a.db' >> .gitignore", ".gitignore"),
    "rule narrowed": ignoring("d/\n", "d/e/f.csv", "echo 'd/**/*.tmp' > .gitignore", ".gitignore"),
    "rules deleted": ignoring("d/\n", "d/e/notes", "rm .gitignore", ".gitignore"),
    "rules renamed": ignoring("notes\n", "notes", "mv .gitignore old", "old"),
    "rules made a link": ignoring("notes\n", "notes", "ln -sf README.md .gitignore", ".gitignore"),
    "nested negation": ignoring("notes\n", "d/notes", "mkdir d; echo '!*' > d/.gitignore", "d/.gitignore"),
    "odd name": ignoring("*.db\n", ":(top)[a]*.db", ": > .gitignore", ".gitignore"),
    "info/exclude negated": Case(
        {}, "notes", "echo '!notes' > .gitignore", ".gitignore", setup="echo notes > .git/info/exclude"
    ),
    "global excludes negated": Case(
        {},
        "notes",
        "echo '!notes' > .gitignore",
        ".gitignore",
        setup="mkdir -p ~/.config/git; echo notes > ~/.config/git/ignore",
    ),
    "excludes kept in the project": Case(
        {"mine": "notes\n"}, "notes", ": > mine", "mine", setup="git config core.excludesFile mine"
    ),
    "info/exclude leads into the project": Case(
        {"mine": "notes\n"}, "notes", ": > mine", "mine", setup="ln -sf ../../mine .git/info/exclude"
    ),
    "inner repository": Case(
        {},
        "lib/notes",
        ": > lib/.gitignore",
        "lib/.gitignore",
        setup="git init -q lib; echo notes > lib/.gitignore",
    ),
    "no repository": ignoring("notes\n", "notes", ": > .gitignore", ".gitignore", setup="rm -rf .git"),
    "filter removed": Case({".gitattributes": CRYPT}, "vault", ": > .gitattributes", ".gitattributes"),
    "filters deleted": Case(
        {".gitattributes": CRYPT}, "vault", "rm .gitattributes", ".gitattributes", Mode.COMMIT
    ),
    "filter overridden": Case(
        {".gitattributes": CRYPT},
        "d/vault",
        "mkdir d; echo '* filter=lfs' > d/.gitattributes",
        "d/.gitattributes",
    ),
    "venv file": ignoring("d/\n", "d/notes", "mkdir d; touch d/pyvenv.cfg; git add -f d", "d/pyvenv.cfg"),
    "venv file in an ignored repository": ignoring(
        "d/\n", "d/notes", "mkdir d; touch d/pyvenv.cfg; git add -f d", "d/pyvenv.cfg", setup="git init -q d"
    ),
    "venv file beside a hidden file": Case(
        {"d/a": "a\n"},
        "d/.env",
        "touch d/pyvenv.cfg; git add d; echo pyvenv.cfg > .gitignore",
        "d/pyvenv.cfg",
    ),
    "manifest beside vendor": ignoring("vendor/\n", "vendor/notes", "touch Gemfile", "Gemfile"),
    "folder named like a manifest": ignoring(
        "vendor/\n", "vendor/notes", "mkdir Gemfile; touch Gemfile/a", "Gemfile/a"
    ),
    "manifest moved beside target": Case(
        {".gitignore": "target/\n", "pom.xml": "<a/>\n"},
        "d/target/notes",
        "mkdir d; mv pom.xml d",
        "d/pom.xml",
    ),
    "ignored folder opened": ignoring(
        "d/\n", "d/node_modules/notes", "mkdir d; touch d/a; git add -f d", "d/a", Mode.COMMIT
    ),
    "last tracked file deleted": Case(
        {"Gemfile": "", "vendor/keep": ""},
        "vendor/notes",
        "rm vendor/keep",
        "vendor/keep",
        Mode.COMMIT,
        setup="echo vendor/ > .git/info/exclude",
    ),
    "folder with a hidden file ignored": Case(
        {"Gemfile": ""}, "vendor/.env", "echo vendor/ > .gitignore", ".gitignore"
    ),
    "rule added": ignoring("notes\n", "notes", "echo '*.log' >> .gitignore"),
    "idle rule removed": ignoring("notes\nbuild/\n", "notes", "echo notes > .gitignore"),
    "rule for an empty folder removed": ignoring(
        "notes\nd/\n", "notes", "echo notes > .gitignore", setup="mkdir -p d/e"
    ),
    "rule reworded": ignoring("d/\n", "d/e/notes", "printf 'd/*\\n!d/.keep\\n' > .gitignore"),
    "rule moved": ignoring("d/notes\n", "d/notes", "mkdir d; echo notes > d/.gitignore; rm .gitignore"),
    "rule also in info/exclude": ignoring(
        "notes\n", "notes", ": > .gitignore", setup="echo notes > .git/info/exclude"
    ),
    "folder ignores itself": ignoring(
        "d/\n", "d/notes", ": > .gitignore", setup="mkdir d; echo '*' > d/.gitignore"
    ),
    "unignored but encrypted": Case(
        {".gitignore": "vault\n", ".gitattributes": CRYPT}, "vault", ": > .gitignore"
    ),
    "attribute added": Case({".gitattributes": CRYPT}, "vault", "echo '* text=auto' >> .gitattributes"),
    "idle filter removed": Case(
        {".gitattributes": CRYPT + "gone filter=git-crypt\n"}, "vault", "sed -i /gone/d .gitattributes"
    ),
    "file added to an ignored folder": ignoring("d/\n", "d/notes", "mkdir d; touch d/a; git add -f d"),
    "manifest beside no such folder": ignoring("d/\n", "d/notes", "touch Gemfile Cargo.toml"),
    "manifest beside a tracked vendor": Case({"vendor/a": ""}, "vendor/.env", "touch Gemfile"),
}


def is_seen(person, name):
    """Whether a session started now gets the private file, copied or mounted."""
    session = Bench(person, name)
    session.create()
    session.workspace.close()
    mounted = dependency_folders(person.repository, session.checkout.ignored())
    folders = (session.workspace.worktree, *mounted)
    return any(PRIVATE.encode() in files_in(folder).values() for folder in folders)


def start(bench, case):
    person = bench.person
    if case.committed:
        person.commit(case.committed)
    person.call("sh", "-ec", case.setup)
    person.write({case.private: PRIVATE})
    bench.create()
    bench.sh(case.script)


def flags_of(bench, kind=FlagKind.WIDENING):
    with bench.review() as review:
        return {flag.path: flag.text for flag in flags_for(review) if flag.kind is kind}


def times_in(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow_variants
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_flag_agrees_with_what_the_next_session_gets(bench, case):
    start(bench, case)
    assert not is_seen(bench.person, "before")
    untouched = times_in(bench.person.repository)
    flags = flags_of(bench)
    assert times_in(bench.person.repository) == untouched
    assert list(flags) == ([case.flagged] if case.flagged else [])
    assert all(case.private in text for text in flags.values())
    assert isinstance(bench.merge(mode=case.mode), Merged)
    assert is_seen(bench.person, "after") == bool(case.flagged)


def test_a_folder_that_sessions_get_already_may_gain_a_manifest(bench):
    start(bench, Case({".gitignore": "vendor/\n", "Gemfile": ""}, "vendor/a", "touch go.mod"))
    assert flags_of(bench) == {}


def test_a_secret_file_that_git_would_commit_is_flagged(bench):
    start(bench, ignoring(".env\n", ".env", ": > .gitignore"))
    assert flags_of(bench) == {".gitignore": "git would commit secret files as they are: .env"}


def test_what_the_person_shows_anyway_raises_no_flag(bench):
    person = bench.person
    person.write({"config.toml": 'carry = ["data"]\n'}, under=person.config)
    person.commit({".gitignore": "data/\n", ".gitattributes": CRYPT})
    person.write({"data/a": PRIVATE, "vault": PRIVATE})
    bench.create(carry=["data"], reveal=["vault"])
    bench.sh("rm .gitignore .gitattributes")
    assert flags_of(bench) == {}


def test_a_file_that_a_carry_pattern_would_newly_reach_is_flagged(bench):
    bench.person.write({"config.toml": 'carry = ["*.csv"]\n'}, under=bench.person.config)
    start(bench, ignoring("d/\n", "d/pay.csv", "mkdir d; touch d/a; git add -f d"))
    assert flags_of(bench)["d/a"].endswith("the next session: d/pay.csv")


def test_the_checkout_counts_as_it_is_now(bench):
    rules = "notes\n\n\n\nlast\n"
    start(bench, ignoring(rules, "notes", "echo more >> .gitignore"))
    bench.person.write({".gitignore": f"later\n{rules}", "later": PRIVATE})
    assert flags_of(bench) == {}
    bench.sh("sed -i /last/d .gitignore")
    assert flags_of(bench) == {}
    bench.person.write({"last": PRIVATE})
    assert flags_of(bench)[".gitignore"].endswith("ignored now: last")


def test_only_the_accepted_files_count(bench):
    start(bench, CASES["rule moved"])
    with bench.review() as review:
        assert flags_for(review) == []
        [flag] = flags_for(review, [file for file in review.files if not file.new])
    assert (flag.path, flag.kind) == (".gitignore", FlagKind.WIDENING)


def test_the_commit_that_widens_is_flagged_though_a_later_one_undoes_it(bench):
    edits = (": > .gitignore", "echo a > .gitignore", "echo notes > .gitignore", "echo a > .gitignore")
    commits = "; ".join(f"{edit}; git commit -qam {number}" for number, edit in enumerate(edits, 1))
    start(bench, ignoring("notes\n", "notes", f"{commits}; echo notes > .gitignore"))
    with bench.review() as review:
        assert flags_for(review) == []
        assert [step.commit.subject for step, _ in commit_flags(review)] == ["1", "4"]


def test_a_large_folder_is_named_without_listing_all_of_it(bench):
    bench.person.commit({".gitignore": "d/\n"})
    bench.person.write({f"d/{folder}/{number}": "" for folder in "abc" for number in range(2600)})
    bench.create()
    bench.sh(": > .gitignore")
    assert flags_of(bench)[".gitignore"].endswith("and 5,196 more")


def test_rules_that_are_too_large_to_read_are_flagged(bench):
    start(bench, ignoring("notes\n", "notes", "yes '# padding' | head -c 17000000 >> .gitignore"))
    assert "cannot be told: .gitignore is too large" in flags_of(bench)[".gitignore"]


@pytest.mark.skipif(os.getuid() == 0, reason="root reads every folder")
def test_an_ignored_folder_that_cannot_be_read_is_no_obstacle(bench):
    start(bench, ignoring("d/\n", "d/notes", "echo '*.log' >> .gitignore; touch go.mod"))
    (bench.person.repository / "d").chmod(0)
    try:
        assert flags_of(bench) == {}
    finally:
        (bench.person.repository / "d").chmod(0o700)


def test_links_to_what_sessions_do_not_see(bench):
    person = bench.person
    person.commit({"src/a.py": "", "conf/a": "", "kept.log": "", ".env.example": "", "real/a": ""})
    person.call("sh", "-c", "ln -s real via; ln -s via/notes old; ln -s .env mine; ln -s /etc mount")
    person.commit({".gitignore": "*.log\ndata/\nmount\n__pycache__\n", ".gitattributes": CRYPT})
    person.write(dict.fromkeys((".env", "vault", "data/notes", "conf/.env", "src/__pycache__/a"), PRIVATE))
    bench.create()
    bench.sh(
        """ln -s .env secret; ln -s vault encrypted; ln -s data folder; ln -s "$PWD/data/notes" absolute
        ln -s later.log later; ln -s mine chain; ln -sfn data via; ln -s conf holder; ln -s mount/../a detour
        ln -s src code; ln -s kept.log tracked; ln -s .env.example example; ln -s nothing dangling
        ln -s conf/../README.md around; git add -f ."""
    )
    assert flags_of(bench, FlagKind.LINK) == {
        "secret": "leads to .env, which is hidden from sessions",
        "chain": "leads to .env, which is hidden from sessions",
        "encrypted": "leads to vault, which is hidden from sessions",
        "folder": "leads to data, which is ignored",
        "via": "leads to data, which is ignored",
        "old": "leads to data/notes, which is ignored",
        "absolute": "leads to data/notes, which is ignored",
        "later": "leads to later.log, which is ignored",
        "holder": "leads to conf, which holds hidden files: conf/.env",
        "detour": "leads through mount, which is ignored",
    }
