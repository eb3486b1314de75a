"""The review knows every shape of secret that is kept out of a sandbox."""

from containment.workspace.flags import flags_for
from containment.workspace.flags.change import FlagKind
from tests.support.secrets import SAMPLES


def flagged(bench, files):
    bench.create()
    bench.person.write(files, under=bench.workspace.worktree)
    assert bench.changes().keys() == files.keys()
    with bench.review() as review:
        flags = flags_for(review)
    assert not any(sample.secret in repr(flags) for sample in SAMPLES)
    return {flag.path: flag.text for flag in flags if flag.kind is FlagKind.SECRET}


def test_every_shape_is_flagged_on_its_line(bench):
    files = {f"src/file{number}.py": f"# é\n{sample.text}\n" for number, sample in enumerate(SAMPLES)}
    found = flagged(bench, files)
    assert found.keys() == files.keys()
    assert all(text.endswith("in line 2") for text in found.values())
    assert "adds what looks like a Groq key, in line 2" in found.values()


def test_what_was_there_and_weak_passwords_are_not_flagged(bench):
    old = "\n".join(sample.text for sample in SAMPLES)
    bench.person.commit({"old.py": old, "more.py": SAMPLES[0].text})
    local = "POSTGRES_PASSWORD=postgres123\nDB=postgres://me:hunter2@db/app\n"
    assert flagged(bench, {"old.py": f"import os\n{old}", "up.sh": local, "more.py": old}).keys() == {
        "more.py"
    }
