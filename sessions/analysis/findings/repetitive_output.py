"""Acceptance is inflated because the text loops."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from specview.sessions.analysis.findings.finding import Finding, some_requests
from specview.sessions.events import Round
from specview.sessions.figures import percent, plural
from specview.sessions.intervals import has_enough_rounds
from specview.sessions.request import Request
from specview.sessions.session import Session
from specview.sessions.text import one_line

_REQUESTS, _LAST_REQUESTS = 16, 4
_LOOKED_AT = 512  # tokens, from the answer's end
_ENDING = 48
_PHRASE = 6
_LOOPING = 0.8  # of the ending's phrases were said twice before
_SHARE_OF_ANSWERS = 0.1
_HIGH_ACCEPTANCE = 0.6


class _Loop(NamedTuple):
    segment: int
    drafted: int
    accepted: int
    text: str


def repetitive_output(session: Session) -> Iterator[Finding]:
    requests = some_requests(session, _REQUESTS, _LAST_REQUESTS)
    loops = [loop for request in requests if (loop := _loop(request, len(request.rounds)))]
    if not loops or len(loops) < _SHARE_OF_ANSWERS * len(requests):
        return
    rate = sum(loop.accepted for loop in loops) / sum(loop.drafted for loop in loops)
    segment = session.segments[loops[-1].segment]
    usual = (segment.tally.acceptance_rate or 0) if has_enough_rounds(segment) else 1
    if rate < min(_HIGH_ACCEPTANCE, usual * 1.25):
        return
    yield Finding(
        "repetitive_output",
        "The text loops, and a loop is easy to draft: acceptance is higher than real answers "
        "would give.",
        "Read the answers. Use the model's chat template and its recommended sampling, or lower "
        "--max-tokens, then measure again.",
        f"A loop ends {len(loops)} of {plural(len(requests), 'answer')} checked, with "
        f"{percent(rate)} of its drafts accepted: “{one_line(loops[-1].text.strip(), 60)}”",
        segment.id,
    )


@lru_cache(maxsize=4 * _REQUESTS)
def _loop(request: Request, length: int) -> _Loop | None:
    if request.tokens < _ENDING + 2 * _PHRASE:
        return None
    ending: list[Round] = []
    backwards: list[int] = []
    for at in range(length - 1, max(length - _LOOKED_AT, 0) - 1, -1):
        round_ = request.rounds[at]
        if len(backwards) < _ENDING:
            ending.append(round_)
        backwards += reversed(round_.kept_ids)
        if len(backwards) >= _LOOKED_AT:
            break
    phrases = list(zip(*(backwards[at:] for at in range(_PHRASE)), strict=False))
    counts = Counter(phrases)
    if sum(counts[phrase] > 2 for phrase in phrases[:_ENDING]) < _LOOPING * _ENDING:
        return None
    counted = [round_ for round_ in ending if round_.drafted and not round_.estimated]
    if not counted:
        return None
    return _Loop(
        counted[0].segment,
        sum(round_.drafted for round_ in counted),
        sum(round_.accepted for round_ in counted),
        "".join(round_.kept_text for round_ in reversed(ending)),
    )
