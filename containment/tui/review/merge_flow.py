"""The dialogs of a merge: its mode, its message, each confirmation that it needs, and its conflicts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from textual.content import Content

from containment.errors import ContainmentError
from containment.forge.publishing import has_pull_request, usual_branch
from containment.session.check.staleness import check_warning
from containment.text import counted
from containment.tui.dialog import Choice, Question
from containment.tui.editor import Editor
from containment.tui.formatting import BLANK, clickable, joined, line_counts, text, text_lines, wrap
from containment.tui.keymap import YES
from containment.tui.review.feature import ReviewOwner
from containment.tui.review.lines import visible
from containment.tui.review.page import decoded
from containment.tui.review.pages import drawn_hunks
from containment.tui.review.prompting import on_terminal
from containment.tui.review.pull_request_flow import PullRequestFlow
from containment.tui.review.syncing import sync
from containment.tui.review.work import ReviewedWork
from containment.workspace import reports
from containment.workspace.changes import FileChange
from containment.workspace.confirmation import flags_to_confirm
from containment.workspace.creation import first_few
from containment.workspace.flags import Flag
from containment.workspace.merge import Conflicted, Mode, merge
from containment.workspace.reports import ActionReport
from containment.workspace.review import MAX_COMMITS, Review
from containment.workspace.store import Store

_MODES = {
    Mode.COMMIT: ("One commit", "on {branch}"),
    Mode.APPLY: ("Uncommitted changes", "in your checkout"),
    Mode.COMMITS: ("The agent's commits", "{commits}, rebuilt on {branch}"),
    Mode.BRANCH: ("{which} branch", "your checkout is not touched"),
    Mode.PULL_REQUEST: ("{request} pull request", "a branch, pushed; you confirm again first"),
}
_WITH_MESSAGE = Mode.COMMIT, Mode.BRANCH, Mode.PULL_REQUEST
_WIDTH = 82
_MAX_LISTED, _MAX_LINES = 200, 40


class MergeOffer(NamedTuple):
    """What a merge would change, and on which branch."""

    files: dict[Mode, tuple[FileChange, ...]]  # on an earlier branch, only what is new
    flags: dict[Mode, list[Flag]]
    drafts: dict[Mode, str]  # of the message; on an earlier branch it covers only what is new
    branch: str
    signs: bool
    commits: list[Content]  # each one that would be rebuilt
    warnings: dict[Mode, str]  # about the check
    has_remote: bool = False


def _commits(review: Review) -> Iterator[Content]:
    for step in review.steps:
        subject, *rest = review.message_of(step).expandtabs(4).split("\n")
        yield BLANK
        yield Content.assemble(text(f"{step.commit.id[:7]} ", "$primary"), text(subject, "bold"))
        yield from map(text, rest)
        yield text(first_few([file.path for file in step.files], 20), "dim")
    if last := review.last_message:
        yield from (BLANK, Content.assemble(text("the rest ", "$primary"), text(last, "bold")))


class MergeFlow:
    """Leads through one merge. What was chosen and typed survives an error, or a return to the diff."""

    def __init__(self, owner: ReviewOwner, work: ReviewedWork) -> None:
        self._owner, self._work, self._review = owner, work, work.review
        self._dialog = owner.dialog
        self._offer = MergeOffer({}, {}, {}, "", False, [], {})
        self._message = Editor()
        self._flags: list[Flag] = []
        self._earlier_branch = work.review.decisions.own_branch
        folder = owner.session.folder
        self._branches = {
            Mode.BRANCH: Editor(self._earlier_branch or f"containment/{work.review.name}"),
            Mode.PULL_REQUEST: Editor(usual_branch(folder.pull_request, work.review)),
        }
        self._request, self._has_request = PullRequestFlow(owner, work), has_pull_request(folder.pull_request)
        self._mode = Mode.PULL_REQUEST if self._has_request else Mode.COMMIT

    @property
    def _branch(self) -> str | None:
        return self._branches[self._mode].value.strip() if self._mode in self._branches else None

    def begin(self) -> None:
        self._owner.run_blocking("Preparing", self._prepare, self._prepared)

    def _prepare(self) -> MergeOffer:
        review, selection = self._review, self._work.selection
        checkout = Store(review.layout.folder).project(accept_other=True)
        with review.accepted_part(selection) as accepted:
            if not accepted.files:
                fix = "Accept at least one change." if review.files else ""
                raise ContainmentError("There is nothing to merge.", fix)
            drafts = dict.fromkeys(_WITH_MESSAGE, accepted.message)
            files = dict.fromkeys(_MODES, accepted.files)
            flags = dict.fromkeys(_MODES, flags_to_confirm(accepted, None, with_commits=False))
        warnings = dict.fromkeys(_MODES, check_warning(review, selection, None))
        if not checkout.is_repository:
            return MergeOffer(files, flags, drafts, "", False, [], warnings)
        for mode, entry in self._branches.items():
            warnings[mode] = check_warning(review, selection, name := entry.value.strip())
            with review.accepted_part(selection, name) as later:
                drafts[mode] = later.message if later.files else drafts[mode]
                if later.files != files[mode]:
                    files[mode], flags[mode] = later.files, flags_to_confirm(later, None, with_commits=False)
        branch = checkout.git.text("symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1))
        commits = [] if self._why_not(Mode.COMMITS) else list(_commits(review))
        signs = checkout.config_bool("commit.gpgsign")
        branch, has_remote = branch or "a detached HEAD", bool(checkout.remotes())
        return MergeOffer(files, flags, drafts, branch, signs, commits, warnings, has_remote)

    def _prepared(self, offer: MergeOffer) -> None:
        if self._message.value in self._offer.drafts.values():
            self._message = Editor()
        self._offer = offer
        self.ask(next(mode for mode in (self._mode, *_MODES) if not self._why_not(mode)))

    # The mode and the message

    def _why_not(self, mode: Mode) -> str:
        review = self._review
        if not review.state.is_repository and mode is not Mode.APPLY:
            return "this folder is no repository"
        if mode is Mode.PULL_REQUEST and not self._offer.has_remote:
            return "this repository has no remote"
        if mode is Mode.COMMITS and not review.commits:
            return "it made none"
        if mode is Mode.COMMITS and not self._work.selection.is_everything:
            return "they hold what you rejected"
        if mode is Mode.COMMITS and review.commit_count > MAX_COMMITS:
            return f"there are more than {MAX_COMMITS}"
        return ""

    def _mode_line(self, mode: Mode) -> Content:
        name, about = _MODES[mode]
        name = name.format(
            which="A" if self._earlier_branch else "A new", request="The" if self._has_request else "A"
        )
        if why_not := self._why_not(mode):
            return text(f" -  {name:<21}not possible: {why_not}", "dim")
        about = about.format(branch=self._offer.branch, commits=counted(self._review.commit_count, "commit"))
        mark, style = ("(•)", "bold $primary") if mode is self._mode else ("( )", "")
        return clickable(
            Content.assemble(text(f"{mark} {name:<21}", style), text(about, "dim", 48)), f"mode:{mode}"
        )

    def ask(self, mode: Mode | str) -> None:
        mode = Mode(mode)
        self._mode, files, flags = mode, self._offer.files[mode], len(self._offer.flags[mode])
        summary = joined(
            "  ",
            text(counted(len(files), "file"), "bold"),
            line_counts(*((it.added, it.removed) for it in files)),
            text("since the last round" * (files != self._offer.files[Mode.APPLY])),
            text(f"! {counted(flags, 'flag')}" * bool(flags), "$warning"),
            text("What you rejected stays in the session." * (not self._work.selection.is_everything), "dim"),
        )
        warning = [text(words, "$warning") for words in [self._offer.warnings[mode]] if words]
        body = [summary, *warning, BLANK, *map(self._mode_line, _MODES)]
        options = [each for each in _MODES if not self._why_not(each)]
        at = options.index(mode)
        choices = [
            Choice(key, words, partial(self.ask, options[(at + step) % len(options)]))
            for key, words, step in (("tab", "another way", 1), ("shift+tab", "the one before", -1))
            if len(options) > 1
        ]
        title = f"Merge checkpoint {self._review.checkpoint.id}"
        # The agent chooses when it exits and the review opens, so no words and no Enter may merge.
        submit = YES, "go on" if mode is Mode.PULL_REQUEST else "merge"
        question = Question(title, body, choices, submit=submit, width=_WIDTH)
        if mode in _WITH_MESSAGE:
            if self._message.value in ("", *self._offer.drafts.values()):
                self._message = Editor(self._offer.drafts[mode])
            body += [BLANK, text("Message", "bold")]
            question.entry, question.answer = self._message, self._take_message
        else:
            body += self._offer.commits if mode is Mode.COMMITS else ()
            question.entry, question.answer = None, lambda _: self._confirm()
        self._dialog.ask(question)

    def _take_message(self, message: str) -> None:
        if not message.strip():
            raise ContainmentError("The message is empty.", "Write one.")
        go_on = partial(self._ask_branch, self._mode) if self._mode in self._branches else self._confirm
        if self._message.is_all_shown or not self._drafted_lines():
            return go_on()
        body = text_lines(message.expandtabs(4))
        return self._warn("The whole message", body, [Choice("y", "commit with it", go_on)])

    def _drafted_lines(self) -> str:
        """Return the lines of the message that the person did not write."""
        drafted = {line for draft in self._offer.drafts.values() for line in draft.split("\n")}
        return "\n".join(line if line in drafted else "" for line in self._message.value.split("\n")).strip()

    def _ask_branch(self, mode: Mode = Mode.BRANCH) -> None:
        self._mode, entry = mode, self._branches[mode]
        earlier = f", or {self._earlier_branch} to add what is new" if self._earlier_branch else ""
        title, body = "Merge to a branch", [text(f"The name of a new branch{earlier}:")]
        if mode is Mode.PULL_REQUEST:
            title, body = "Pull request", [text("The branch to push:")]
            body += [text("Another name starts another pull request.", "dim")] * self._has_request
        self._dialog.ask(Question(title, body, answer=self._take_branch, entry=entry))

    def _take_branch(self, name: str) -> None:
        if self._mode is Mode.BRANCH:
            return self._confirm()
        return self._request.plan(name.strip(), self._message.value, self._confirm)

    # Confirmations

    def _confirm(self) -> None:
        self._owner.run_blocking("Checking", self._check, self._ask_intermediate)

    def _check(self) -> list[Content]:
        """Find the chosen mode's flags, and return the content that only the agent's commits hold."""
        rebuilds = self._mode is Mode.COMMITS
        with self._review.accepted_part(self._work.selection, self._branch) as accepted:
            drafted = accepted.last_message if rebuilds else self._drafted_lines()
            self._flags = flags_to_confirm(
                accepted, None if self._mode is Mode.APPLY else drafted, with_commits=rebuilds
            )
        return list(self._intermediate()) if rebuilds else []

    def _intermediate(self) -> Iterator[Content]:
        review = self._review
        for each in review.intermediate:
            yield BLANK
            yield Content.assemble(
                text(each.file.path, "bold"), text(f"  in {each.commit.subject}", "dim", 80)
            )
            if not (hunks := drawn_hunks(review, each.file)):
                yield text("Empty, binary, or too large to draw.", "dim")
            added = [line for hunk in hunks for line in hunk.lines if line.kind == "+"]
            for line in added[:_MAX_LINES]:
                yield Content.assemble(
                    ("+ ", "$success"), visible(decoded(line.content), [], is_changed=True)
                )
            if rest := added[_MAX_LINES:]:
                yield text(f"And {counted(len(rest), 'more line')}: the list of commits has all.", "$warning")

    def _ask_intermediate(self, shown: list[Content]) -> None:
        if not shown:
            return self._ask_flags()
        body = [text("The diff does not show this, yet it would be in your history."), *shown]
        choices = [
            Choice("y", "let it land", self._ask_flags),
            Choice("o", "one commit, without it", partial(self.ask, Mode.COMMIT)),
        ]
        return self._warn("Only in the agent's commits", body, choices)

    def _ask_flags(self) -> None:
        if not (flags := self._flags):
            return self._merge()
        body = [text("Your machine may run this later, or should not receive it."), BLANK]
        for flag in flags[:_MAX_LISTED]:
            indented = (line.pad_left(2) for line in wrap(text(flag.text), 70))
            body += [text(f"! {flag.path}", "bold $warning"), *indented]
        if rest := flags[_MAX_LISTED:]:
            body.append(text(f"And {len(rest):,} more, in the lists of files and commits.", "bold $warning"))
        choice = Choice("y", "merge all the same", self._merge)
        return self._warn(f"This merge has {counted(len(flags), 'flag')}", body, [choice])

    def _warn(self, title: str, body: list[Content], choices: list[Choice]) -> None:
        self._dialog.ask(Question(title, body, choices, dismiss="go back", tone="warning", width=_WIDTH))

    # The merge

    def _merge(self, *, markers: bool = False) -> None:
        if self._mode is Mode.PULL_REQUEST:
            return self._request.confirm(signs=self._offer.signs)
        work: Callable[[], ActionReport | Conflicted] = partial(self._run_merge, markers)
        if self._offer.signs and self._mode is not Mode.APPLY and not markers:
            work = on_terminal(self._owner.app, "Merging. Your key may ask for its passphrase.", work)
        return self._owner.run_blocking("Merging", work, self._merged)

    def _run_merge(self, markers: bool) -> ActionReport | Conflicted:
        result = merge(
            self._review,
            self._work.selection,
            mode=self._mode,
            message=self._message.value if self._mode in _WITH_MESSAGE else None,
            branch=self._branch,
            markers=markers,
            accept_intermediate=True,
            progress=self._owner.progress,
        )
        if isinstance(result, Conflicted):
            return result
        try:
            self._owner.session.merged(**result.event())
        except (ContainmentError, OSError) as error:  # it has landed all the same
            result = replace(
                result, notices=(*result.notices, f"The session's log lacks this merge: {error}")
            )
        return reports.merged(self._review, result, self._work.unsaved)

    def _merged(self, result: ActionReport | Conflicted) -> None:
        if not isinstance(result, Conflicted):
            return self._owner.finish(result, has_merged=True)
        body, choices = [text("Your checkout is untouched.", "bold"), BLANK], []
        for conflict in result.conflicts[:_MAX_LISTED]:
            body.append(Content.assemble(text(conflict.path, "$warning"), text(f": {conflict.reason}")))
        body.append(BLANK)

        def offer(key: str, name: str, then: Callable[[], object], about: str, why_not: str = "") -> None:
            words = text(f"Not possible: {why_not}.", "dim") if why_not else text(about)
            body.append(Content.assemble(text(f"{name:<9}", "dim" if why_not else "bold"), words))
            if not why_not:
                choices.append(Choice(key, name, then))

        mark = partial(self._merge, markers=True)
        why_not = "" if result.can_mark else "they cannot show this kind"
        offer("k", "markers", mark, "Apply it with conflict markers, uncommitted.", why_not)
        # In any other mode, the person has not seen the message yet.
        branch = self._ask_branch if self._mode is Mode.COMMIT else partial(self.ask, Mode.BRANCH)
        offer("b", "branch", branch, "Commit it to a new branch.", self._why_not(Mode.BRANCH))
        offer(
            "s", "sync", partial(sync, self._owner), "Bring your newer work into the session, for the agent."
        )
        return self._warn(counted(len(result.conflicts), "conflict"), body, choices)
