"""JSON: the keys of `report --json`, then every round, one to a line."""

import json
from collections.abc import Iterator

import msgspec

from specview.sessions.analysis.summary import summary
from specview.sessions.export.document import Document
from specview.sessions.export.rounds import numbered_rounds, round_record

SUMMARY = "the report and every round"


def write(document: Document) -> Iterator[str]:
    """In ASCII, so that no character in it can act on a terminal."""
    report = summary(document.session) | {
        "findings": msgspec.to_builtins(document.findings),
        "redacted": document.redacted,
    }
    yield json.dumps(report)[:-1] + ', "rounds": ['
    for count, (number, round_) in enumerate(numbered_rounds(document.session)):
        yield (",\n" if count else "\n") + json.dumps(round_record(number, round_))
    yield "\n]}\n"
