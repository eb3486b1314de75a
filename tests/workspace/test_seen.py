"""The `merge` command shows all that lands: messages, every commit, and text that git calls binary."""

import shutil

import pytest

from containment.inside.workspace.entries import MAX_IN_MEMORY

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.mark.slow
@pytest.mark.parametrize("way", [(), ("--commits",), ("--branch", "b"), ("--branch", "b", "--commits")])
def test_the_message_is_shown_and_what_acts_in_it_needs_a_yes(person, way):
    person.sh("echo x > x; git add x; git commit -qm Title -m 'Reviewed-by: B'", "--name", "s")
    said = person.containment("merge", *way, status=125).stderr
    assert "| Reviewed-by: B" in said and "commit message:" in said.split("The review has")[1]
    person.inside("s", "git commit -q --amend -m Title -m 'A plain body.'")
    assert "| A plain body." in person.containment("merge", *way).stderr


@pytest.mark.parametrize("text", [TOKEN, "[skip ci]"])
def test_the_persons_own_message_replaces_a_flagged_one(person, text):
    person.sh(f"echo x > x; git add x; git commit -qm 'Title {text}'", "--name", "s")
    assert "1 flag" in person.containment("merge", status=125).stderr
    person.containment("merge", "-m", "Mine [skip ci]")


def test_a_file_name_cannot_bring_a_switch_into_the_drafted_message(person):
    person.sh("echo x > '[skip ci]'")
    assert "commit message:" in person.containment("merge", status=125).stderr
    person.containment("merge", "--apply")


def test_every_commit_that_lands_is_flagged(person):
    person.commit({"ci.yml": "on: push\n"})
    person.sh("""mkdir -p .github/workflows; git mv ci.yml .github/workflows; git commit -qm There
        git mv .github/workflows/ci.yml .; echo more >> README.md; git commit -qam Back""")
    said = person.containment("merge", "--commits", status=125).stderr
    assert ".github/workflows/ci.yml: in commit" in said and "| There" in said and "| Back" in said
    person.containment("merge")


def test_code_that_is_padded_past_what_can_be_shown_is_flagged(person):
    person.sh(f"yes | head -c {MAX_IN_MEMORY + 1} | tee data.csv > index.js")
    said = person.containment("merge", status=125).stderr
    assert "1 flag" in said and "index.js: is source code, yet too large" in said


def test_text_with_a_nul_is_in_the_patch_as_text(person):
    person.commit({"index.js": "a()\n", "image": b"\0\1"})
    person.sh(r"printf '/*\0*/ b()\n' | tee new.js >> index.js; printf '\0\2' > image")
    patch = person.containment("diff", input=b"").stdout
    assert patch.count(b"+/*\0*/ b()") == 2 and patch.count(b"GIT binary patch") == 1
    copy = shutil.copytree(person.repository, person.root / "copy")
    person.call("git", "apply", input=patch, cwd=copy)
    assert (copy / "index.js").read_bytes() == b"a()\n/*\0*/ b()\n"
