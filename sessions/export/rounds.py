"""A round as the record that JSON and CSV both write."""

from collections.abc import Iterator
from typing import Any

from specview.sessions.events import Round
from specview.sessions.session import Session


def numbered_rounds(session: Session) -> Iterator[tuple[int, Round]]:
    for request in session.requests.values():
        yield from enumerate(request.rounds, 1)


def round_record(number: int, round_: Round) -> dict[str, Any]:
    counted, drafted = not round_.estimated, round_.drafted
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
