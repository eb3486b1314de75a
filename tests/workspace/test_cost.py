"""What the store keeps grows with the work, and a large file passes through in pieces."""

import os
import shutil

import pytest

from containment.inside.workspace.entries import MAX_IN_MEMORY
from containment.workspace.git import Git
from tests.support.bench import files_in

MIB = 1 << 20


def size_of(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


def every_checkpoint_is_whole(bench):
    trees = "".join(f"{each.tree}\n" for each in bench.store.checkpoints()).encode()
    return Git.isolated(bench.folder / "store").run("rev-list", "--objects", "--stdin", input=trees)


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("files", "size", "mode"), [(1, 2 * MIB, "ab"), (1, 2 * MIB, "wb"), (9, MIB // 2, "wb")]
)
def test_a_file_that_keeps_changing_costs_at_most_three_times_its_size(start, files, size, mode):
    bench = start()
    for number in range(12):
        for name in range(files):
            with (bench.workspace.worktree / str(name)).open(mode) as file:
                file.write(os.urandom(100 if number and mode == "ab" else size))
        bench.workspace.checkpoint("auto", quick=True)
        assert size_of(bench.folder / "store/objects") <= 3 * files * size
    kept = [each.id for each in bench.store.checkpoints()]
    assert (kept[0], kept[-1]) == ("c1", "c13") and every_checkpoint_is_whole(bench)


def test_thinning_spares_what_was_used_or_deleted_and_the_history_of_other_files(start):
    bench, seen = start(), {}
    for number in range(2, 12):
        bench.sh(f"head -c {MIB} /dev/urandom > large; echo {number} > small; rm -f brief")
        bench.sh("echo only once > brief" if number == 6 else "true")
        seen[number] = files_in(bench.workspace.worktree)
        assert bench.workspace.checkpoint("auto", quick=True).number == number
        if number == 4:
            bench.store.review("c4").close()
    assert bench.store.state.find("c6").thinned == ["large"] and every_checkpoint_is_whole(bench)
    undo = bench.workspace.rollback("c6")
    assert bench.sh("cat small brief") == "6\nonly once"
    for checkpoint, number in (("c4", 4), (undo.id, 11)):
        bench.workspace.rollback(checkpoint)
        assert files_in(bench.workspace.worktree) == seen[number]


def test_an_amend_stores_only_its_new_objects(start):
    bench = start()
    bench.sh(f"head -c {MIB} /dev/urandom > large; git add large; git commit -qm Large")
    bench.workspace.checkpoint("first")
    before = size_of(bench.folder / "history")
    for number in range(3):
        bench.sh(f"git commit -q --amend -m {number}")
        assert [commit.subject for commit in bench.review().commits] == [str(number)]
    assert before > MIB and size_of(bench.folder / "history") - before < MIB // 10


@pytest.mark.slow
def test_a_file_too_large_for_memory_takes_every_way_whole(as_person, start):
    as_person.commit({"gone": bytes(MAX_IN_MEMORY + 1), "grows": "small\n"})
    bench = start()
    bench.sh(f"""rm gone; truncate -s {MAX_IN_MEMORY + 1} grows; chmod +x grows
        head -c {MIB + 7} /dev/urandom | tee 'né "w' > /output/file; truncate -s +{MAX_IN_MEMORY} n*""")
    work = files_in(bench.workspace.worktree)
    bench.workspace.rollback(bench.workspace.rollback("c1").id)
    assert files_in(bench.workspace.worktree) == work
    copy = shutil.copytree(as_person.repository, as_person.root / "copy")
    as_person.call("git", "apply", input=bench.review().patch(), cwd=copy)
    bench.merge()
    assert files_in(as_person.repository) == files_in(copy) == work
    assert as_person.git("status", "--short") == ""
    bench.workspace.export("output", ["."], as_person.root / "out")
    assert files_in(as_person.root / "out") == files_in(bench.output)
