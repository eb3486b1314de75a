"""Reads from a journal what an agent could write on the host, and what was blocked or granted."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from containment.events import Entry, Event
from containment.policy.hatches import Kind, split_access
from containment.policy.plan import Access
from containment.session.journal import JournalReader
from containment.session.record import Folder


def writable_paths(journal: JournalReader) -> Iterator[str]:
    """Yield those in the journal's unread part. What the agent left there stays, for its forks too."""
    for entry in _entries(journal, Event.GRANT, Event.PLAN, Event.FORK):
        if entry["event"] == Event.PLAN:
            yield from (it["source"] for it in entry["mounts"] if it["access"] == Access.WRITE)
        elif entry["event"] == Event.FORK:
            yield from entry.get("writable", ())
        elif entry["kind"] == Kind.PATH:
            path, is_writable = split_access(entry["target"])
            yield from [path] if is_writable else []


def blocked_hosts(folder: Folder) -> list[str]:
    """The hosts that the person blocked during the session's latest run."""
    hosts: dict[str, None] = {}
    for entry in _entries(JournalReader(folder.journal), Event.START, Event.NOTICE):
        if entry["event"] == Event.START:
            hosts.clear()
        elif "blocked" in entry:
            hosts[entry["blocked"]] = None
    return list(hosts)


def granted_by_settings(folder: Folder) -> set[tuple[str, str]]:
    """The kind and target of each grant that the session's latest run got from its options and config."""
    grants: set[tuple[str, str]] = set()
    for entry in _entries(JournalReader(folder.journal), Event.START, Event.GRANT):
        if entry["event"] == Event.START:
            grants.clear()
        elif entry.get("by") == "launch":
            grants.add((entry["kind"], entry["target"]))
    return grants


def _entries(journal: JournalReader, *events: Event) -> Iterator[Entry]:
    """Parse only the lines of these events, since there may be a million others."""
    wanted = re.compile(rf'"event":"({"|".join(events)})"'.encode())
    for line in filter(wanted.search, journal.lines()):
        with suppress(ValueError):
            if (entry := json.loads(line))["event"] in events:
                yield entry
