"""For random edits and hunk choices, the merged change equals the reviewed one."""

import random
import shutil

import pytest

from containment.workspace.merge import Mode, merge
from containment.workspace.selection import Selection
from tests.support.bench import files_in

ODD_LINES = (
    b"\n",
    b"same\n",
    b"crlf\r\n",
    b"lone\rreturn\n",
    b"@@ -1 +1 @@\n",
    b"\\ No newline\n",
    b"\xff\x0c\n",
    b"-- a\n",
)


def lines(chance, most):
    return [
        chance.choice(ODD_LINES) if chance.random() < 0.3 else b"%x\n" % chance.getrandbits(40)
        for _ in range(chance.randint(0, most))
    ]


def text(chance, parts):
    return b"".join(parts)[: chance.choice([None, None, -1])]


def edit(chance, folder):
    for path in sorted(path for path in folder.rglob("f*") if path.is_file() and not path.is_symlink()):
        parts = path.read_bytes().splitlines(keepends=True)
        for _ in range(chance.randint(0, 4)):
            at = chance.randint(0, len(parts))
            parts[at : at + chance.randint(0, 3)] = lines(chance, 3)
        path.write_bytes(text(chance, parts))
        match chance.randrange(12):
            case 0:
                path.unlink()
            case 1:
                path.rename(folder / f"f{chance.getrandbits(30)}")
            case 2:
                path.chmod(path.stat().st_mode ^ 0o111)
            case 3:
                path.unlink()
                path.symlink_to("elsewhere")
            case 4:
                path.write_bytes(b"\0" + chance.randbytes(20))
    (folder / f"f{chance.getrandbits(30)}").write_bytes(text(chance, lines(chance, 5)))


def choose(chance, review):
    """A selection, and the patch of what it accepts, put together from the lines that a person is shown."""
    selection, whole, parts = Selection(), [], {}
    for file in review.files:
        hunks = review.hunks(file)
        if chance.random() < 0.2:
            selection = selection.with_file(file.path, False)
        elif len(hunks) > 1 and review.can_split(file):
            for number in range(len(hunks)):
                selection = selection.with_hunk(file.path, number, chance.random() < 0.5, of=len(hunks))
        if selection.accepts(file.path):
            whole.append(file)
            if hunks and review.can_split(file):
                parts[file.path] = [
                    hunk for number, hunk in enumerate(hunks) if selection.accepts(file.path, number)
                ]
    return selection, whole, parts


def expectation(person, review, files, parts):
    """git itself applies the accepted hunks to a copy of the checkout."""
    copy = person.root / "expected"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(person.repository, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    for file in files:
        path = copy / file.path
        if file.path in parts:
            (copy / file.old_path).rename(path)
            patch = f"--- a/{file.path}\n+++ b/{file.path}\n".encode()
            for hunk in parts[file.path]:
                patch += b"@@ -%d,%d +%d,%d @@\n" % (
                    hunk.old_start,
                    hunk.old_count,
                    hunk.old_start,
                    hunk.new_count,
                )
                for line in hunk.lines:
                    patch += line.kind.encode() + line.content
                    patch += b"" if line.content.endswith(b"\n") else b"\n\\ No newline at end of file\n"
            person.call("git", "apply", "--whitespace=nowarn", input=patch, cwd=copy)
        else:
            (copy / file.old_path).unlink(missing_ok=True)
            if file.new:
                content = review.new_bytes(file)
                path.symlink_to(content.decode()) if file.new_mode == "120000" else path.write_bytes(content)
        if file.new_mode in ("100644", "100755"):
            path.chmod(int(file.new_mode[3:], 8))
    return state_of(copy)


def state_of(folder):
    return {
        name: (content, (folder / name).lstat().st_mode & 0o100) for name, content in files_in(folder).items()
    }


@pytest.mark.slow_variants
@pytest.mark.parametrize("seed", range(12))
def test_the_merged_change_equals_the_reviewed_one(as_person, start, seed):
    chance = random.Random(seed)
    as_person.commit(
        {f"{folder}f{n}": text(chance, lines(chance, 80)) for folder in ("", "d/") for n in range(4)}
    )
    bench = start()
    mode = chance.choice([Mode.COMMIT, Mode.APPLY])
    edit(chance, bench.workspace.worktree)
    for _ in range(2):
        with bench.review() as review:
            selection, files, parts = choose(chance, review)
            expected = expectation(as_person, review, files, parts)
            edit(chance, bench.workspace.worktree)  # the agent writes on
            bench.workspace.checkpoint("later")
            merge(review, selection, mode=mode)
        assert state_of(as_person.repository) == expected
        assert mode is Mode.APPLY or as_person.git("status", "--short") == ""
    bench.merge(mode=mode)
    assert state_of(as_person.repository) == state_of(bench.workspace.worktree)
