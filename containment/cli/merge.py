"""`merge`: shows what would be committed, asks for each confirmation that is needed, and merges."""

import os
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Sequence

from containment.cli.common import CliParser, choose, confirm, is_interactive, tell
from containment.cli.fork import offer_to_discard_others
from containment.cli.memory import offer_after_merge
from containment.cli.picking import pick_work
from containment.cli.work import (
    is_damaged,
    open_review,
    rejected_paths,
    report,
    sync_session,
    tell_left_behind,
)
from containment.errors import ContainmentError
from containment.events import Event
from containment.session.check.staleness import check_warning, pushed_warning
from containment.session.handle import Session
from containment.text import counted, plain
from containment.workspace import merge as merging
from containment.workspace import rejections, reports
from containment.workspace.confirmation import flags_to_confirm
from containment.workspace.creation import first_few
from containment.workspace.flags import Flag
from containment.workspace.merge import EVERYTHING, Conflicted, Merged, Mode
from containment.workspace.review import Review
from containment.workspace.selection import Selection
from containment.workspace.store import Store

_MAX_LINES = 200


def merge_arguments(parser: CliParser) -> None:
    parser.add_name()
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--apply", action="store_true", help="change the files, but do not commit")
    modes.add_argument("--branch", metavar="B", help="commit to branch B; run again to add newer work")
    modes.add_argument("--markers", action="store_true", help="on a conflict, write conflict markers")
    parser.add_flag("--pr", help="commit to a branch, push it, and open or update its pull request")
    parser.add_argument("--draft", action=BooleanOptionalAction, help="with --pr: open it as a draft")
    parser.add_argument("--title", metavar="TEXT", help="with --pr: the title of a new pull request")
    parser.add_argument("--body", metavar="TEXT", help="with --pr: its body")
    parser.add_flag("--commits", help="keep the agent's commits separate; by default they are squashed")
    parser.add_argument("--checkpoint", metavar="ID", help="merge this checkpoint, not the latest work")
    parser.add_argument("-m", "--message", metavar="TEXT", help="the commit message")
    parser.add_flag("-y", "--yes", help="merge flagged changes without asking; memory is not accepted")


def merge_command(arguments: Namespace) -> None:
    _check_options(arguments)
    if arguments.pr:
        from containment.cli.pull_request import pick_for_request  # late: other merges need no forge
    session = (pick_for_request if arguments.pr else pick_work)(arguments.name)
    Store(session.folder.workspace).project(accept_other=True)
    has_merged = (_merge_to_request if arguments.pr else _merge_files)(session, arguments)
    offer_after_merge(session, may_ask=not arguments.yes)
    if has_merged:
        offer_to_discard_others(session, may_ask=not arguments.yes)


def _check_options(arguments: Namespace) -> None:
    see = "See: containment merge --help"
    if (arguments.commits or arguments.pr) and (arguments.apply or arguments.markers):
        one, other = "--pr" if arguments.pr else "--commits", "--apply" if arguments.apply else "--markers"
        raise ContainmentError(f"{one} cannot be used with {other}.", see)
    for name in () if arguments.pr else ("draft", "title", "body"):
        if getattr(arguments, name) is not None:
            raise ContainmentError(f"--{name} needs --pr.", see)


def _merge_files(session: Session, arguments: Namespace) -> bool:
    with open_review(session, arguments.checkpoint) as review:
        tell(*session.remote_notices(), *session.mirror_notices())
        selection = _selection(review, arguments)
        while isinstance(result := _attempt(review, selection, arguments), Conflicted):
            if (way := _choose_resolution(session.name, result)) == "sync":
                sync_session(session)
                return False
            arguments.apply = arguments.commits = False
            arguments.markers = way == "markers"
            arguments.branch = f"containment/{session.name}" if way == "branch" else None
        if result:
            _report_merge(session, review, selection, result)
        else:
            tell_left_behind(session, review)
        return bool(result)


def _merge_to_request(session: Session, arguments: Namespace) -> bool:
    from containment.cli.pull_request import describe, plan_publication  # late: other merges need no forge

    with open_review(session, arguments.checkpoint) as review:
        tell(*session.remote_notices(), *session.mirror_notices())
        selection = rejections.remembered(review)
        publication = plan_publication(session, review, selection, arguments.branch)
        arguments.branch = branch = publication.record.branch
        if not publication.has_branch:  # or else there may be an earlier round to push
            publication.selection = selection = _selection(review, arguments)
        with review.accepted_part(selection, branch) as accepted:
            if not accepted.files and not publication.has_branch:
                tell(f"Session {review.name} has nothing to merge.")
                tell_left_behind(session, review)
                return False
            drafted = _show_messages(accepted, arguments) if accepted.files else None
            unchecked = pushed_warning(review.name) if publication.has_others_commits else ""
            if warning := check_warning(review, selection, branch) or unchecked:
                tell(warning)
            description, flags = describe(publication, arguments, _quote)
            _confirm_flags(accepted, drafted, arguments, flags)
        if result := publication.commit(
            description, arguments.message, draft=arguments.draft, with_commits=arguments.commits
        ):
            _report_merge(session, review, selection, result)
        elif not selection.is_everything:
            _tell_rejected(selection)
        publication.join()
        report(publication.send())
        if not is_damaged(session):
            session.note(Event.PULL_REQUEST, **publication.event())
        return bool(result)


def _report_merge(session: Session, review: Review, selection: Selection, result: Merged) -> None:
    if not is_damaged(session):
        session.merged(**result.event())
    report(reports.merged(review, result, session.unsaved()))
    if not selection.is_everything:
        _tell_rejected(selection)


def _tell_rejected(selection: Selection) -> None:
    tell(f"What you rejected stays in the session: {rejected_paths(selection)}.")


def _selection(review: Review, arguments: Namespace) -> Selection:
    """Choose what to merge: all that was not rejected. If that is nothing, offer the rejected changes."""
    selection = rejections.remembered(review)
    with review.accepted_part(selection, arguments.branch) as accepted:
        if selection.is_everything or accepted.files:
            return selection
    tell(f"Nothing is left to merge except what you rejected in: {rejected_paths(selection)}.")
    if not arguments.yes and not confirm("Merge that anyway?"):
        raise ContainmentError(
            "Nothing was merged.", f"Look with `containment review {review.name}`, or merge it with --yes."
        )
    return EVERYTHING


def _attempt(review: Review, selection: Selection, arguments: Namespace) -> Merged | Conflicted | None:
    branch, rebuilds = arguments.branch, arguments.commits
    mode = Mode.APPLY if arguments.apply else Mode.COMMITS if rebuilds else Mode.COMMIT
    with review.accepted_part(selection, branch) as accepted:
        if not accepted.files:
            tell(f"Session {review.name} has nothing to merge{f' to {branch}' if review.files else ''}.")
            return None
        drafted = _show_messages(accepted, arguments)
        if warning := check_warning(review, selection, branch):
            tell(warning)
        _confirm_flags(accepted, drafted, arguments)
    return merging.merge(
        review,
        selection,
        mode=mode if branch is None else Mode.BRANCH,
        message=arguments.message,
        branch=branch,
        with_commits=rebuilds,
        markers=arguments.markers,
        accept_intermediate=True,
        progress=tell if len(review.files) > 1000 else lambda text: None,
    )


def _quote(heading: str, message: str) -> None:
    tell("\n".join([heading, *(f"| {line}".rstrip() for line in message.expandtabs(4).split("\n"))]))


def _show_messages(accepted: Review, arguments: Namespace) -> str | None:
    """Show each message that the person did not write. Returns the one that was drafted."""
    drafted, rebuilds = None, arguments.commits
    if arguments.message is None and not arguments.apply and accepted.state.is_repository:
        drafted = accepted.last_message if rebuilds else accepted.message
    for step in accepted.steps if rebuilds else ():
        heading = f"Commit {step.commit.id[:7]} changes {first_few([file.path for file in step.files], 20)}:"
        _quote(heading, accepted.message_of(step))
    if drafted:
        heading = (
            "What the agent left uncommitted:" if rebuilds else "The commit message (change it with -m):"
        )
        _quote(heading, drafted)
    return drafted


def _confirm_flags(
    accepted: Review, drafted: str | None, arguments: Namespace, more: Sequence[Flag] = ()
) -> None:
    rebuilds = arguments.commits
    flags = [*flags_to_confirm(accepted, drafted, with_commits=rebuilds), *more]
    listed = [f"{plain(flag.path)}: {plain(flag.text)}" for flag in flags]
    for each in accepted.intermediate if rebuilds else ():
        lines = [line for hunk in accepted.hunks(each.file) for line in hunk.lines if line.kind == "+"]
        shown = [f"    +{plain(os.fsdecode(it.content).rstrip(), limit=200)}" for it in lines[:_MAX_LINES]]
        shown += [f"    and {len(lines) - _MAX_LINES:,} more lines"] if len(lines) > _MAX_LINES else []
        heading = f"{plain(each.file.path)}: in commit {each.commit.subject[:80]!r}, but not in the diff"
        listed.append("\n".join([heading, *shown]))
    if not listed:
        return
    tell("\n".join([f"The review has {counted(len(listed), 'flag')}:", *listed]))
    if not arguments.yes and not confirm("Merge all the same?"):
        raise ContainmentError(
            "Nothing was merged.",
            f"Look with `containment review {accepted.name}`, or accept the flags with --yes.",
        )


def _choose_resolution(name: str, result: Conflicted) -> str:
    listing = (f"{plain(conflict.path)}: {conflict.reason}" for conflict in result.conflicts[:50])
    cause = "\n".join(
        [f"{counted(len(result.conflicts), 'conflict')}; your checkout is untouched.", *listing]
    )
    ways = {
        "markers": (f"merge {name} --markers", "apply it with conflict markers"),
        "branch": (f"merge {name} --branch containment/{name}", "put it on a branch"),
        "sync": (f"sync {name}", "bring your newer work into the session, for the agent to continue"),
    }
    if not result.can_mark:
        del ways["markers"]
    if not is_interactive():
        raise ContainmentError(
            cause, "\n".join(f"To {text}: containment {words}" for words, text in ways.values())
        )
    tell(cause)
    return list(ways)[choose("What now? Enter changes nothing.", [text for _, text in ways.values()])]
