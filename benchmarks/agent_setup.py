"""What a large set-up adds to the start: 5,000 files of skills and plugins, beside an empty HOME."""

import json
import tempfile
from pathlib import Path

from benchmarks.start import show, side_by_side, timed
from tests.support import network
from tests.support.person import Person

TEXT = "Read the diff, then run `scripts/check.py` and say in plain words what it found.\n" * 25


def with_agent(folder):
    """A `claude` that exits at once, so that its own start hides nothing."""
    person = Person(folder)
    person.write({"bin/claude": "#!/bin/sh\n"}, person.home)
    (person.home / "bin/claude").chmod(0o755)
    person.environment["PATH"] = f"{person.home}/bin:{person.environment['PATH']}"
    person.environment["ANTHROPIC_API_KEY"] = "sk-ant-made-up"
    return person


def set_up():
    folders = [f"skills/s{n}" for n in range(250)] + [f"plugins/cache/m/p{n}/1.0" for n in range(240)]
    files = {f".claude/{folder}/{n}.md": TEXT for folder in folders for n in range(10)}
    files |= {f".claude/{kind}/{n}.md": TEXT for kind in ("commands", "agents") for n in range(48)}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "sh ~/dotfiles/hook.sh"}]}]}
    files |= {".claude/settings.json": json.dumps({"hooks": hooks}), "dotfiles/hook.sh": "true\n"}
    return files | {".claude/CLAUDE.md": "@~/dotfiles/style.md\n", "dotfiles/style.md": TEXT}


def main():
    network.isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        rich, bare = with_agent(Path(folder, "rich")), with_agent(Path(folder, "bare"))

        def start(person):
            return timed(lambda: person.containment("run", "--", "claude"))

        start(rich)
        rich.write(files := set_up(), rich.home)
        print(f"the first start with {len(files):,} files: {start(rich):.3f} s")
        figures = side_by_side(lambda: start(rich), lambda: start(bare), 41)
        show("later starts", *figures, "with an empty HOME", "1.15×")
        rich.write({".claude/skills/s0/0.md": "changed"}, rich.home)
        print(f"after a change in a folder of 2,500 files: {start(rich):.3f} s")


if __name__ == "__main__":
    main()
