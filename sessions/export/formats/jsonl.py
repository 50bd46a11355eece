"""The recording itself, which replays and reports as the original does."""

import json
from collections.abc import Iterator

import msgspec

from specview.sessions.export.source import ExportSource
from specview.sessions.model.events import LogLine
from specview.sessions.store.reader import RecordingHeader
from specview.sessions.store.sharing import Shortener

SUMMARY = "a copy of the recording, to attach to a bug report"


def write(source: ExportSource) -> Iterator[str]:
    """Damaged lines, and events and fields from a later release, are left out: they may be text."""
    header = RecordingHeader.now(redacted=source.redacted)
    if source.header:
        header = msgspec.structs.replace(header, created=source.header.created)
    events = (event for event in source.events() if not isinstance(event, LogLine))
    lines = map(_line, map(Shortener(), events))
    yield _line(header) + next(lines, "")  # so that an unreadable file gives no output at all
    yield from lines


def _line(record: msgspec.Struct) -> str:
    """One line of ASCII, so that no character in it can act on a terminal."""
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")) + "\n"
