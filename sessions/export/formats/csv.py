"""CSV: a row for each round, or for each period where a source has only counts."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec

from specview.sessions.export.formats.json import numbered_rounds, round_record
from specview.sessions.export.source import ExportSource
from specview.sessions.model.events import Round
from specview.sessions.model.race import DrafterRace
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.text.escapes import one_line
from specview.sessions.whatif.raced import raced_rounds
from specview.sessions.whatif.settings import RacePlace

SUMMARY = "a row for each round"
# At the start of a cell, or where a spreadsheet that splits at semicolons would start one.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]{0,64}[=+\-@＝＋－＠])")
_ROUND_COLUMNS = (
    *("request", "round", "segment", "method", "drafter", "k", "t", "seconds"),
    *("drafted", "verified", "accepted", "kept", "estimated"),
    *("accepted_text", "rejected_text", "discarded_text", "token_text", "draft_ids", "token_id"),
    *("target_probs", "drafter_probs", "token_prob", "draft_seconds", "verify_seconds"),
)
_RACED_ROWS = "The rows where `raced` is 1 never ran: they are each racing drafter's rounds."
_COUNT_COLUMNS = (
    *("segment", "method", "drafter", "k", "t", "seconds"),
    *("rounds", "drafted", "accepted", "accepted_at", "tokens"),
)


def write(source: ExportSource) -> Iterator[str]:
    session = source.session
    if session.race and session.race.answers:
        source.warnings.append(_RACED_ROWS)
        real_rows = (row | {"raced": False} for row in _round_rows(session))
        rows = chain(real_rows, _raced_rows(session, session.race))
        return _csv((*_ROUND_COLUMNS, "raced"), rows)
    if session.rounds or not session.segments:
        return _csv(_ROUND_COLUMNS, _round_rows(session))
    source.warnings.append(f"{source.path} has only counts: each row is one period's totals.")
    return _csv(_COUNT_COLUMNS, _count_rows(session))


def _round_rows(session: Session) -> Iterator[dict[str, Any]]:
    for number, round_ in numbered_rounds(session):
        yield _round_row(number, round_, session.segments[round_.segment].drafting)


def _raced_rows(session: Session, race: DrafterRace) -> Iterator[dict[str, Any]]:
    """The rounds that each drafter would have made, at the launched k."""
    for request in session.requests.values():
        if request.race != race.number:
            continue
        for drafter, drafting in enumerate(race.drafters):
            for number, round_ in enumerate(raced_rounds(RacePlace(race, drafter), request), 1):
                row = _round_row(number, round_, drafting)
                # They have no time, and the ids of their rejected tokens are not recorded.
                yield row | {"raced": True, "segment": None, "t": None, "draft_ids": None}


def _round_row(number: int, round_: Round, drafting: Drafting) -> dict[str, Any]:
    texts = round_.draft_text
    first_discarded = round_.accepted + 1 if round_.has_rejection else round_.accepted
    return round_record(number, round_) | {
        "method": drafting.method,
        "drafter": drafting.drafter,
        "k": drafting.k,
        "accepted_text": "".join(texts[: round_.accepted]),
        "rejected_text": "".join(texts[round_.accepted : first_discarded]),
        "discarded_text": "".join(texts[first_discarded:]),
    }


def _count_rows(session: Session) -> Iterator[dict[str, Any]]:
    for segment in session.segments.values():
        for window in segment.windows():
            tally = window.tally
            yield msgspec.structs.asdict(segment.drafting) | {
                "segment": segment.id,
                "t": window.end,
                "seconds": window.speed.seconds or None,
                "rounds": tally.rounds if tally.rounds_known else None,
                "drafted": tally.drafted,
                "accepted": tally.accepted,
                "accepted_at": tuple(tally.accepted_at),
                "tokens": window.speed.tokens if window.speed.seconds else None,
            }


def _csv(columns: tuple[str, ...], rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    yield ",".join(columns) + "\n"
    for row in rows:
        writer.writerow([_cell(row[column]) for column in columns])
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _cell(value: object) -> object:
    match value:
        case str():
            return _FORMULA.sub("'", one_line(value))
        case tuple():
            return " ".join("NA" if item is None else str(item) for item in value)
        case bool():
            return int(value)
    return value
