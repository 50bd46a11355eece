"""What a rule reports, and what the rules share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from specview.sessions.request import Request
from specview.sessions.session import Session
from specview.sessions.settings import Drafting

T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    """Only the evidence may quote a prompt or an answer."""

    code: str
    message: str
    next_step: str
    evidence: str
    segment: int | None = None
    experiment: Drafting | None = None  # the setting that the next step asks for


def spread(items: Sequence[T], count: int, last: int = 0) -> list[T]:
    """At most `count` evenly spaced items, and the `last` ones.

    The step is a power of two, so the choice stays the same while a live session grows.
    """
    tail = max(len(items) - last, 0)
    step = 1 << max((tail - 1) // count, 0).bit_length()
    return [*items[:tail:step], *items[tail:]]


def some_requests(session: Session, count: int, last: int) -> list[Request]:
    return [session.requests[number] for number in spread(session.requests.ids, count, last)]
