"""Promises 5 and 6 over random journeys: only what was accepted lands, and nothing is lost.

To add a move, write a rule that does it for real, says what it means to the model, and calls `played`.
For a longer run, which also shortens a journey that fails:

    CONTAINMENT_TEST_JOURNEYS=200 CONTAINMENT_TEST_SEED=7 pytest --all -s tests/workspace/test_journeys.py
"""

import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from containment.session.turns.stored import load_turns
from containment.workspace.seen import SeenChanges, save_marks
from containment.workspace.store import Store
from tests.support.forge import PROJECT
from tests.support.prompts import ask
from tests.workspace.journey import LOOK, changes_in, files_in, project_slots
from tests.workspace.journey_model import (
    AGENTS,
    OTHERS,
    as_files,
    changed,
    part,
    slots_in,
)
from tests.workspace.journey_moves import EDITS, PICKS, LocalJourney

LONG_RUN = int(os.environ.get("CONTAINMENT_TEST_JOURNEYS", 0))
SEED = int(os.environ.get("CONTAINMENT_TEST_SEED", 1))
MOVES = {
    *("edit", "delete", "commit", "ignored work", "stop", "resume", "kill", "sync", "rollback"),
    *("merge", "apply", "branch merge", "partial merge", "merge beside a rejection", "merge after all"),
    *("merge killed before", "merge killed after", "discard", "prune spares", "prune deletes"),
    *("own edit", "own commit", "restore", "reset", "take branch"),
    *("pull request", "another's push", "round after a push", "check", "check on the branch"),
    *("see", "unreviewed", "turn", "turn rolled back", "mirror edit", "go on in a fork", "fork aside"),
}


class WholeJourney(LocalJourney):
    """Adds the moves from a task to a pull request."""

    last_move = ""

    def played(self, move):
        assert move in MOVES
        self.last_move = move
        super().played(move)

    @invariant()
    def the_forge_has_what_was_pushed(self):
        tip, folder = self.forge.tip("try"), self.forge.folder / f"{PROJECT}.git"
        assert (self.read_commit(tip, cwd=folder) if tip else None) == self.model.pushed

    @precondition(lambda self: self.can_branch() and self.model.accepted(to_branch=True))
    @rule(then=st.sampled_from(["go on", "their push", "their push, and a round"]))
    def pull_request(self, then):
        model = self.model
        was_pushed_to = model.pushed and part(model.pushed, OTHERS) != part(model.branch, OTHERS)
        self.host("merge", "--pr", "--branch", "try", "--yes")
        self.land(model.accepted(to_branch=True), to_branch=True)
        model.push()
        self.played("round after a push" if was_pushed_to else "pull request")
        if then != "go on":
            self.another_persons_push()
        if then == "their push, and a round":
            self.edit(["b2", "d0"])
            self.pull_request("go on")

    @precondition(lambda self: self.model.pushed)
    @rule()
    def another_persons_push(self):
        theirs = dict.fromkeys(OTHERS, next(self.tokens))
        self.forge.push("try", as_files(theirs))
        self.model.pushed = changed(self.model.pushed, theirs)
        self.played("another's push")

    @precondition(lambda self: self.last_move not in ("check", "check on the branch"))
    @rule()
    def check(self):
        said = self.host("check", "--", "sh", "-c", f"{LOOK}; rm a; exit 3", status=3)
        files, on_branch = files_in(said.stdout), "on top of the branch" in said.stderr
        del files["commits"]
        target = self.model.branch if on_branch else self.model.checkout
        assert project_slots(files) == changed(target, self.model.accepted(on_branch))
        self.played("check on the branch" if on_branch else "check")

    @precondition(lambda self: self.model.unmerged())
    @rule()
    def see_everything(self):
        with (
            self.session() as session,
            Store(session.folder.workspace).review(session.checkpoint()) as review,
        ):
            seen = SeenChanges(review, session.folder.seen)
            for file in review.files:
                seen.mark(file, seen.pieces(file))
            save_marks(session.folder.seen, seen.changes)
        self.model.see()
        assert not self.host("diff", "--unreviewed").stdout
        self.played("see")

    @precondition(lambda self: self.model.seen)
    @rule()
    def look_at_the_rest(self):
        shown = changes_in(self.host("diff", "--unreviewed").stdout)
        assert self.model.unseen().items() <= shown.items() <= self.model.unmerged().items()
        self.played("unreviewed")

    @rule(slots=EDITS, roll_back=st.booleans())
    def turn(self, slots, roll_back):
        if not self.box:
            self.resume()
        self.as_agent(ask(f"Do {next(self.tokens)}"))
        with self.session() as session:
            turn = load_turns(session.folder)[-1]
        self.model.note_checkpoint(turn.start)
        self.write_slots(slots)
        self.as_agent(ask(f"Explain {next(self.tokens)}"))
        assert changes_in(self.host("diff", "--turn", turn.number).stdout) == part(self.model.work, slots)
        if roll_back:
            self.model.note_checkpoint(self.host("rollback", "--turn", turn.number).stdout.split()[-1])
            self.model.roll_back(turn.start)
        self.played("turn rolled back" if roll_back else "turn")

    @rule(slot=st.sampled_from(AGENTS), stop=st.booleans())
    def edit_in_the_mirror(self, slot, stop):
        mirror = Path(self.host("mirror").stdout.strip())
        files = {
            path.name: path.read_text() for path in mirror.iterdir() if path.name != ".containment-mirror"
        }
        assert project_slots(files) == self.model.work
        self.model.work = changed(self.model.work, {slot: next(self.tokens)})
        self.model.is_discarded = False
        self.person.write({slot[0]: as_files(self.model.work)[slot[0]]}, mirror)
        if stop:
            self.host("mirror", "--stop")
        self.check_diff()
        self.played("mirror edit")

    @rule()
    def go_on_in_a_fork(self):
        """There and back, so that the session keeps its name. Each original is deleted for good."""
        for original, new in ("st", "ts"):
            self.person.containment("fork", original, "--name", new)
            self.person.containment("discard", original, "--now", "--yes")
            self.box_has_ended()
        self.model.is_discarded = False
        self.check_diff()
        self.as_agent("true")
        self.played("go on in a fork")

    @rule(pick=PICKS)
    def try_something_in_a_fork(self, pick):
        name = list(self.model.checkpoints)[pick % len(self.model.checkpoints)]
        self.host("fork", "--checkpoint", name, "--name", "t")
        files = files_in(self.person.inside("t", f"{LOOK}; echo >> a; rm b; echo x >> notes.log").stdout)
        work = part(slots_in("".join(files.values())), AGENTS)
        assert (work, tuple(files["commits"].split())) == self.model.checkpoints[name]
        self.person.containment("discard", "t", "--now", "--yes")
        self.check_diff()
        self.played("fork aside")


def test_a_short_journey(tmp_path):
    options = settings(max_examples=2, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(seed(SEED)(lambda: WholeJourney(tmp_path, Counter())), settings=options)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.timeout(0 if LONG_RUN else 1200)
def test_nothing_is_lost_and_only_what_was_accepted_lands(tmp_path):
    counts = Counter()
    phases = [Phase.generate, Phase.shrink] if LONG_RUN else [Phase.generate]
    options = settings(
        max_examples=LONG_RUN or 5, stateful_step_count=30, phases=phases, report_multiple_bugs=False
    )
    # What a seed plays shifts with Hypothesis and with the source, so further seeds fill what it left out.
    for number in range(SEED, SEED + 10):
        run_state_machine_as_test(seed(number)(lambda: WholeJourney(tmp_path, counts)), settings=options)
        if counts.keys() >= MOVES:
            break
    print(dict(counts))
    assert not MOVES - counts.keys(), "these moves were never played"
