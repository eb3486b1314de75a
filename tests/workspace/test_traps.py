"""Promise 7: a booby-trapped worktree runs nothing and leaks nothing on the host."""

import os
from contextlib import closing

import pytest

from containment.errors import ContainmentError
from containment.workspace.checkout import Checkout
from containment.workspace.merge import Mode
from containment.workspace.workspace import Workspace
from tests.support.bench import files_in

pytestmark = pytest.mark.both_users


@pytest.fixture
def trapped(as_person, start):
    """Each trap would leave a file in /output, which the host and the helper can both write."""
    as_person.write({"secret": "host secret\n"}, under=as_person.home)
    as_person.git("config", "core.hooksPath", ".husky")
    bench = start()
    spring = f"touch {bench.output}/sprung"
    bench.sh(f"""
        git init -q empty; git init -q nested; echo work > nested/file
        mkdir .husky
        echo '* filter=trap diff=trap merge=trap' | tee .gitattributes > nested/.gitattributes
        echo edit >> README.md; git add README.md; git commit -qm Edit
        for hook in post-index-change reference-transaction pre-commit post-checkout; do
            printf '#!/bin/sh\\n{spring}\\n' > .husky/$hook; chmod +x .husky/$hook
        done
        git -C nested add file
        for place in . nested; do
            for key in core.fsmonitor filter.trap.clean filter.trap.smudge diff.trap.textconv \\
                uploadpack.packObjectsHook merge.trap.driver
        do git -C $place config $key '{spring}; cat'; done
        done
        ln -s {as_person.home}/secret file-link; ln -s {as_person.home} folder-link
        mkfifo pipe nested/.gitignore
        mkdir .GIT 'git~1'; echo x > .GIT/config; echo x > 'git~1/config'
        ln -s /etc/passwd .gitmodules""")
    return bench


@pytest.mark.slow_variants
@pytest.mark.parametrize("mode", list(Mode))
def test_nothing_runs_and_nothing_leaks(as_person, trapped, mode):
    with trapped.review() as review:
        assert review.checkpoint.nested == ["empty", "nested"]
        assert review.checkpoint.skipped == [".GIT", ".gitmodules", "git~1"]
        assert b"+work" in review.patch()
        assert not any(b"host secret" in review.new_bytes(file) for file in review.files)
        assert all(review.hunks(file) for file in review.files)
    as_person.write({"later": "1\n"})
    trapped.workspace.sync()
    trapped.workspace.rollback(trapped.workspace.rollback("c1").id)
    trapped.workspace.disk_usage()
    trapped.workspace.prepare()
    assert "nested/file" in trapped.merge(mode=mode).files
    assert list(as_person.repository.rglob(".[gG][iI][tT]")) == [as_person.repository / ".git"]
    assert (as_person.home / "secret").read_text() == "host secret\n"
    assert os.listdir(trapped.output) == []


def test_the_traps_do_spring_under_plain_git(as_person, trapped):
    (trapped.workspace.worktree / "nested/.gitignore").unlink()
    as_person.call("git", "status", cwd=trapped.workspace.worktree / "nested", status=None)
    assert os.listdir(trapped.output) == ["sprung"]


def test_rollback_and_sync_write_through_no_link(as_person, start):
    as_person.commit({"folder/file": "1\n", "file": "1\n"})
    bench = start()
    bench.sh(f"rm -r folder file; ln -s {bench.output} folder; ln -s {bench.output}/file file")
    as_person.write({"folder/new": "1\n", "file": "2\n"})
    assert bench.workspace.sync() == ["file", "folder/new"]
    bench.workspace.rollback("c1")
    assert files_in(bench.workspace.worktree) == files_in(as_person.repository)
    assert os.listdir(bench.output) == []


def test_only_the_first_start_does_without_the_helper(as_person, tmp_path):
    def confine(*_, **__):
        raise ContainmentError("There is no helper.", "None.")

    home = tmp_path / "agent"
    with closing(Workspace(tmp_path / "workspace", confine, home=home, output=tmp_path / "out")) as workspace:
        workspace.create(Checkout.find(as_person.repository), "work")
        workspace.prepare([], {".rc": b"first"})
        with pytest.raises(ContainmentError, match="no helper"):
            workspace.prepare([], {".rc": b"second"})
    assert files_in(home) == {".rc": b"first"}


def test_seeding_home_writes_through_no_link(start):
    bench = start()
    bench.sh(
        f"echo kept > /output/settings; ln -s {bench.output} ~/.claude; ln -s {bench.output}/settings ~/.rc"
    )
    bench.workspace.prepare([], {".claude/settings": b"new", ".rc": b"new"}, {})
    assert files_in(bench.output) == {"settings": b"kept\n"}
    assert bench.sh("cat ~/.claude/settings ~/.rc") == "newnew"


def test_a_commit_whose_tree_names_git_is_not_taken(start):
    bench = start()
    bench.sh("""blob=$(echo x | git hash-object -w --stdin)
        inner=$(printf "100644 blob $blob\\tconfig" | git mktree)
        tree=$(printf "40000 tree $inner\\t.git" | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m Trap $tree)
        echo work > work""")
    with bench.review() as review:
        assert (review.commits, [file.path for file in review.files]) == ((), ["work"])
        assert "damaged" in review.checkpoint.skipped[0]


@pytest.mark.parametrize(
    "damage",
    [
        "echo junk > HEAD",
        "echo junk > index",
        "rm index; mkfifo index",
        "rm HEAD; mkfifo HEAD",
        f"echo {'1' * 40} > refs/heads/ghost",
        "blob=$(git rev-parse HEAD:README.md); echo $blob > refs/heads/containment/work",
        "rm -r refs; ln -s /etc refs",
        "cd objects; mkfifo pack/pack-1.idx; touch pack/pack-1.pack; rm info/*; mkfifo info/alternates",
    ],
)
def test_files_are_saved_whatever_happens_to_the_agents_git(start, damage):
    bench = start()
    bench.sh("echo junk > .gitignore; touch junk; git commit -qm x --allow-empty")
    bench.sh(f"cd /run/containment/git; {damage}")
    with bench.review() as review:
        assert [file.path for file in review.files] == [".gitignore"]
    assert bench.merge().commit


@pytest.mark.slow
def test_paths_too_long_or_deep_for_a_checkout_are_named_and_the_rest_is_saved(start):
    bench = start()
    bench.sh(f"""(for _ in $(seq 20); do mkdir {"n" * 255}; cd -P {"n" * 255}; done; echo x > long)
        mkdir -p {"d/" * 250}; echo x > {"d/" * 250}deep; echo x > {"f" * 255}""")
    assert list(bench.changes()) == ["f" * 255]
    assert [path[:2] for path in bench.store.latest().skipped] == ["d/", "nn"]
    assert bench.workspace.disk_usage()
    bench.workspace.rollback("c1")


def test_a_message_from_inside_reaches_the_repository_as_text(as_person, start):
    bench = start()
    bench.sh("""echo x > x; git add x; git commit -qm "$(printf 'Title \\033]0;x\\007')" """)
    bench.merge()
    assert as_person.git("log", "-1", "--format=%s") == "Title \\x1b]0;x\\x07"


def test_an_export_has_only_files_and_links_that_stay_within(as_person, start):
    bench = start()
    bench.sh("""cd /output; mkdir -p bin lib/.git; echo tool > lib/tool; chmod +x lib/tool
        touch lib/.git/config
        ln -s ../lib/tool bin/tool; ln -s /etc/passwd absolute; ln -s ../../x bin/up; mkfifo pipe
        ln -s . here; ln -s here/.. trick""")
    destination = as_person.root / "exported"
    assert bench.workspace.export("output", ["."], destination) == ["bin/tool", "here", "lib/tool"]
    assert os.access(destination / "bin/tool", os.X_OK)
    noted = (destination / "NOT-COPIED.txt").read_text().splitlines()[1:]
    assert noted == ["absolute", "bin/up", "pipe", "trick"]
    assert bench.workspace.export("output", ["absolute", "here/lib", "missing"], destination) == []
