"""`log` and `export`: print or archive what happened in a session."""

import contextlib
import io
import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from containment.cli.common import CliParser, show
from containment.cli.picking import pick_session
from containment.errors import ContainmentError
from containment.events import Entry, Event
from containment.policy.hosts import join_port
from containment.policy.left_out import start_line
from containment.session import journal
from containment.text import counted, plain

ARCHIVE_FORMAT = 1
_BOOKKEEPING = ("v", "seq", "time", "event", "hash")
_LEADING = ("id", "kind", "target", "verdict", "method", "path", "what", "name", "summary", "text")


def log_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_json()
    add = parser.add_argument
    parser.add_flag("-f", "--follow", help="print new events until the session stops")
    events = list(map(str, Event))
    add("--event", action="append", choices=events, metavar="EVENT", help=f"only these: {', '.join(events)}")
    add("--host", help="only events about this host or its subdomains")
    add("--verdict", choices=("allow", "deny", "hold"), help="only events with this verdict")
    parser.add_flag("--verify", help="check that no line was edited or removed; exit 1 if one was")


def log_command(arguments: Namespace) -> None:
    session = pick_session(arguments.name)
    if arguments.verify:
        count = journal.verify(session.folder.journal, session.record.journal_hash)
        return show(f"The journal of {session.name} is intact: {counted(count, 'event')}.")
    batches: Iterable[Iterable[Entry]] = session.follow() if arguments.follow else [session.events()]
    for batch in batches:
        for entry in batch:
            if _is_wanted(entry, arguments):
                print(json.dumps(entry) if arguments.json else _line(entry))
        sys.stdout.flush()
    return None


def _is_wanted(entry: Entry, arguments: Namespace) -> bool:
    return (
        (not arguments.event or entry["event"] in arguments.event)
        and (not arguments.verdict or entry.get("verdict") == arguments.verdict)
        and (not arguments.host or f".{entry.get('host')}".endswith(f".{arguments.host.lower().strip('.')}"))
    )


def _line(entry: Entry) -> str:
    fields = {
        name: value
        for name, value in entry.items()
        if name not in _BOOKKEEPING and value not in (None, "", [])
    }
    if entry["event"] == Event.PLAN:
        fields = {name: len(fields.get(name, ())) for name in ("mounts", "environment", "rules")}
    if entry["event"] == Event.LEFT_OUT:
        fields = {"text": start_line(entry["count"], entry["things"])}
    if fields.pop("any_host", False):
        del fields["host"], fields["port"]
        fields["target"] = "any host"
    if entry["event"] == Event.SPEND:
        fields["target"] = fields.pop("host")
    if "host" in fields:
        fields["target"] = join_port(fields.pop("host"), fields.pop("port", 0))
    words = [str(fields.pop(name)) for name in _LEADING if name in fields]
    words += (f"{name}={_word(value)}" for name, value in fields.items())
    moment = datetime.fromisoformat(entry["time"]).astimezone()
    return plain(f"{moment:%b %d %H:%M:%S}  {entry['event']:<10}  {' '.join(words)}")


def _word(value: object) -> str:
    return value if isinstance(value, str) and " " not in value else json.dumps(value, ensure_ascii=False)


def export_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: NAME.tar.gz")


def export_command(arguments: Namespace) -> None:
    # Importing these here saves `log` 15 of 65 ms.
    import tarfile

    from containment.workspace.patches import patch_of
    from containment.workspace.store import Store

    session = pick_session(arguments.name)
    folder, destination = session.folder, arguments.output or Path(f"{session.name}.tar.gz")
    with contextlib.ExitStack() as stack:
        review = stack.enter_context(Store(folder.workspace).review(session.checkpoint()))
        patch = stack.enter_context(review.git.temporary_file())
        patch.writelines(patch_of(review))
        try:
            archive = stack.enter_context(tarfile.open(destination, "x:gz"))
        except FileExistsError:
            raise ContainmentError(
                f"{destination} exists already.", "Move it, or name another with -o."
            ) from None
        for name, file in (("format", io.BytesIO(b"%d\n" % ARCHIVE_FORMAT)), ("changes.patch", patch)):
            member = tarfile.TarInfo(f"{session.name}/{name}")
            member.size, member.mtime = file.seek(0, io.SEEK_END), int(time.time())
            file.seek(0)
            archive.addfile(member, file)
        for path in filter(Path.exists, (folder.record, folder.journal, folder.recording)):
            archive.add(path, f"{session.name}/{path.name}")
    show(str(destination))
