"""The part of a session's status that is on disk, and needs no supervisor."""

from containment.session.record import Folder, Record
from containment.session.spend.totals import SpendTotals
from containment.session.views import Status


def read_status(folder: Folder) -> Status:
    record = Record.load(folder)
    totals = SpendTotals.load(folder, record)
    return {
        "name": folder.name,
        "state": record.state,
        "agent": record.agent,
        "command": record.command,
        "repository": record.repository,
        "branch": f"containment/{folder.name}",
        "backend": record.backend,
        "remote": record.remote,
        "level": record.level,
        "created": record.created,
        "updated": record.updated,
        "exit_status": record.exit_status,
        "title": record.title,
        "spend": totals.view() if totals else None,
    }
