"""The flags of commit messages, and of each commit that `--commits` would rebuild."""

import pytest

from containment.workspace.flags import FlagKind, commit_flags, flags_for, message_flags
from tests.review.test_flags import TOKEN, package


@pytest.mark.parametrize(
    ("kind", "named", "line"),
    [
        (FlagKind.SECRET, "line 3", f"Use {TOKEN} for it"),
        (FlagKind.SECRET, "line 3", 'Set api_key = "f3a9c07be41d58a2690cd7e1b4"'),
        (FlagKind.SECRET, "line 3", "Use postgres://app:f3a9c07be41d@db.test/app"),
        (FlagKind.TRAILER, "Reviewed-by", "Reviewed-by: B"),
        (FlagKind.TRAILER, "signed-off-by", "signed-off-by:B <b@example.test>\n\nMore prose."),
        (FlagKind.TRAILER, "Co-authored-by", "Co-authored-by: B <b@example.test>"),
        (FlagKind.TRAILER, "Co-authored-by", "Co-authored-by: Claude <b@example.test>"),
        (FlagKind.TRAILER, "Co-authored-by", "Co-authored-by: B <noreply@anthropic.com>"),
        (FlagKind.TRAILER, "Reviewed-by", "Reviewed-by: Claude <noreply@anthropic.com>"),
        (FlagKind.TRAILER, "Change-Id", "Change-Id: I0123"),
        (FlagKind.TRAILER, "Closes", "Closes: #12"),
        (FlagKind.TRAILER, "Fixes", "Fixes them/other#12"),
        (FlagKind.CI, "[skip ci]", "Only docs [skip ci]"),
        (FlagKind.CI, "[CI SKIP]", "[CI SKIP]"),
        (FlagKind.CI, "[no ci]", "[no ci]"),
        (FlagKind.CI, "***NO_CI***", "***NO_CI***"),
        (FlagKind.CI, "skip-checks", "\nskip-checks:true"),
    ],
)
def test_a_message_is_flagged(kind, named, line):
    [flag] = message_flags(f"Mend it\n\n{line}\n")
    assert (flag.path, flag.kind) == ("commit message", kind)
    assert named in flag.text


@pytest.mark.parametrize(
    "message",
    [
        "",
        "fix: thing",
        "password: argon2id replaces bcrypt",
        "Use postgres://postgres:postgres@localhost/db in tests, and postgres://app:dev@db/app in compose",
        "Fix #12: the parser",
        "Skip stale CI caches\n\nNote: this was reviewed by nobody.\nFixes the [ci] table.\nRefs: #12",
        "Mend it\n\nCo-Authored-By: Claude Opus 4.5 (1M context) <noreply@anthropic.com>",
        "Mend it\n\nCo-authored-by: Codex <noreply@openai.com>\n",
        "Mend it\n\nCo-authored-by: aider (a/b) <aider@aider.chat>",
    ],
)
def test_an_ordinary_message_raises_no_flag(message):
    assert message_flags(message) == []


def test_no_flag_of_a_message_quotes_its_secret():
    flags = message_flags(f"{TOKEN} [skip ci]\n\nReviewed-by: {TOKEN}\nCloses {TOKEN}#1\n{TOKEN}-by: B")
    assert [flag.kind for flag in flags] == [FlagKind.SECRET, FlagKind.TRAILER, FlagKind.CI]
    assert TOKEN[4:12] not in repr(flags)


def judge(bench, *commits):
    """Each script's work is committed with its number as the subject. Returns what the whole raises too."""
    bench.create()
    bench.sh("\n".join(f"{it}; git add -A; git commit -qm {n}" for n, it in enumerate(commits, 1)))
    with bench.review() as review:
        flags = [(step.commit.subject, flag.path, flag.kind) for step, flag in commit_flags(review)]
        return flags, flags_for(review)


def test_a_workflow_that_only_one_commit_holds_is_flagged(bench):
    bench.person.commit({"ci.yml": "on: push\n"})
    flags, whole = judge(
        bench,
        "mkdir -p .github/workflows; mv ci.yml .github/workflows",
        "mv .github/workflows/ci.yml .; echo more >> README.md",
    )
    assert flags == [("1", ".github/workflows/ci.yml", FlagKind.CI), ("2", "ci.yml", FlagKind.CI)]
    assert whole == []


def test_routine_commits_raise_no_flag(bench):
    assert judge(bench, "echo a > a.py", "mv a.py b.py", "rm b.py; echo b >> README.md") == ([], [])


def test_the_message_of_each_commit_is_judged(bench):
    bench.create()
    bench.sh("echo a > a; git add a; git commit -qm 'One [skip ci]'; echo b > a; git commit -qam Two")
    with bench.review() as review:
        [(step, flag)] = commit_flags(review)
        assert (step, flag.path, flag.kind) == (review.steps[0], "commit message", FlagKind.CI)


def test_a_commit_is_judged_against_the_one_before(bench):
    bench.person.commit({"package.json": package(), "after.js": "", "real/a": "a\n"})
    flags, _ = judge(
        bench,
        f"echo '{package(scripts={'install': 'node after.js'})}' > package.json",
        "echo x > after.js",
        "ln -s real via; ln -s via/../README.md through",
        "ln -sfn . via",
        "mkdir -p docs/objects; echo a > docs/HEAD; echo b > docs/objects/a",
        "mkdir docs/refs; echo c > docs/refs/a",
        "echo more >> README.md",
    )
    assert flags == [
        ("1", "package.json", FlagKind.INSTALL),
        ("2", "after.js", FlagKind.INSTALL),
        ("4", "through", FlagKind.LINK),
        ("6", "docs", FlagKind.REPOSITORY),
    ]
