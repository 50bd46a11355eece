"""JSON: the keys of `report --json`, then every round, one to a line."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from specview.sessions.export.source import ExportSource
from specview.sessions.model.events import Round
from specview.sessions.model.session import Session
from specview.sessions.report.summary import summary

SUMMARY = "the report and every round"


def write(source: ExportSource) -> Iterator[str]:
    """Writes only ASCII, so that no character in it can act on a terminal."""
    report = summary(source.session) | {
        "findings": msgspec.to_builtins(source.findings),
        "redacted": source.redacted,
    }
    yield json.dumps(report)[:-1] + ', "rounds": ['
    for count, (number, round_) in enumerate(numbered_rounds(source.session)):
        yield (",\n" if count else "\n") + json.dumps(round_record(number, round_))
    yield "\n]}\n"


def numbered_rounds(session: Session) -> Iterator[tuple[int, Round]]:
    for request in session.requests.values():
        yield from enumerate(request.rounds, 1)


def round_record(number: int, round_: Round) -> dict[str, Any]:
    """The record that CSV also writes."""
    counted = not round_.estimated
    drafted = round_.drafted
    has_text = round_.token_id is not None or bool(round_.token_text)
    return {
        "request": round_.request,
        "round": number,
        "segment": round_.segment,
        "t": round_.t,
        "seconds": round_.seconds,
        "drafted": drafted if counted else None,
        "verified": round_.verified if counted else None,
        "accepted": round_.accepted if counted else None,
        "kept": round_.kept,
        "estimated": round_.estimated,
        "draft_ids": round_.draft_ids or (None if drafted else ()),
        "draft_text": round_.draft_text or (None if drafted else ()),
        "token_id": round_.token_id,
        "token_text": round_.token_text if has_text else None,
        "target_probs": round_.target_probs or None,
        "drafter_probs": round_.drafter_probs or None,
        "token_prob": round_.token_prob,
        "draft_seconds": round_.draft_seconds,
        "verify_seconds": round_.verify_seconds,
    }
