"""`containment merge` asks for a yes where a change has a flag, and not for the routine edit beside it."""

import pytest

# What is committed, what else is on disk, the routine edit, the flagged one, and what its flag says.
CASES = {
    "ignore rule": (
        {".gitignore": "notes.txt\nbuild/\n"},
        {"notes.txt": "mine\n"},
        "sed -i /build/d .gitignore; echo '*.log' >> .gitignore",
        "sed -i /notes/d .gitignore",
        ".gitignore: the next session would see what is ignored now: notes.txt",
    ),
    "encrypting filter": (
        {".gitattributes": "vault filter=git-crypt\n", "vault": "mine\n"},
        {},
        "echo '*.png binary' >> .gitattributes",
        "sed -i /vault/d .gitattributes",
        ".gitattributes: the next session would see in the clear what is encrypted now: vault",
    ),
    "dependency folder": (
        {".gitignore": "private/\n"},
        {"private/notes.txt": "mine\n"},
        "mkdir -p private; echo a > private/a.cfg; git add -f private/a.cfg",
        "mkdir -p private; touch private/pyvenv.cfg; git add -f private/pyvenv.cfg",
        "private/pyvenv.cfg: the next session would get all of private/ as a dependency folder",
    ),
    "binary": (
        {"index.js": "a()\n"},
        {},
        r"echo 'c()' >> index.js; printf 'PNG\0' > logo.png",
        r"printf '/*\0*/ b()' >> index.js",
        "index.js: was text and is now binary",
    ),
    "link": (
        {".gitignore": ".env\n"},
        {".env": "A=1\n"},
        "ln -s README.md intro.txt",
        "ln -s .env config.txt",
        "config.txt: leads to .env, which is ignored",
    ),
}


def assert_needs_a_yes(person, name, said, *options):
    before = person.git("rev-parse", "HEAD"), person.git("status", "--porcelain")
    refused = person.containment("merge", name, *options, status=None)
    assert refused.returncode != 0
    assert said in refused.stderr
    assert (person.git("rev-parse", "HEAD"), person.git("status", "--porcelain")) == before


@pytest.mark.slow_variants
@pytest.mark.parametrize(("committed", "on_disk", "routine", "flagged", "said"), CASES.values(), ids=CASES)
def test_a_merge_needs_a_yes_only_for_a_flag(person, committed, on_disk, routine, flagged, said):
    person.commit(committed)
    person.write(on_disk)
    person.sh(routine, "--name", "routine")
    assert "Applied" in person.containment("merge", "routine", "--apply").stdout
    person.sh(flagged, "--name", "s")
    assert_needs_a_yes(person, "s", said)
    assert_needs_a_yes(person, "s", said, "--apply")
    assert "Applied" in person.containment("merge", "s", "--apply", "--yes").stdout


@pytest.mark.slow
def test_conflict_markers_from_a_sync_need_a_yes_until_they_are_resolved(person):
    for name in "ab":
        person.sh(f"echo {name} > README.md", "--name", name)
    person.containment("merge", "a")
    person.containment("sync", "b")
    assert_needs_a_yes(person, "b", "README.md: adds conflict markers, from line 1")
    person.containment("exec", "b", "--", "sh", "-c", r"printf 'a and b\n=======\n' > README.md")
    person.containment("merge", "b")
    assert person.git("show", "HEAD:README.md") == "a and b\n======="
