"""Acceptance that is higher than it should be: answers that loop, or drafts that go unchecked."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from specview.sessions.acceptance.intervals import has_enough_rounds, wilson
from specview.sessions.findings.finding import Finding, some_requests_in_full
from specview.sessions.model.caching import weak_lru_cache
from specview.sessions.model.events import Round
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import percent, plural

_AUDIT = "`specview audit` on the recording tells whether the target itself would write this."
_TOO_GOOD = 0.97  # the best drafters keep about 90% of their first tokens, and fewer of later ones
_ENDINGS_READ = 16  # of answers that are sampled evenly
_LAST_REQUESTS = 4  # the newest, which are read besides
_TOKENS_SEARCHED = 512  # tokens, from the answer's end
_ENDING_TOKENS = 48
_PHRASE_TOKENS = 6
_LOOPING = 0.8  # an ending loops if this share of its phrases were said twice before
_SHARE_OF_ANSWERS = 0.1  # fewer loops than this hardly move the figures
_HIGH_ACCEPTANCE = 0.6
_ABOVE_USUAL = 1.25  # times the setting's own rate also counts as high


class _Loop(NamedTuple):
    """The ending of an answer that repeats itself."""

    segment: int
    drafted: int
    accepted: int
    text: str


def repetitive_output(session: Session) -> Iterator[Finding]:
    """Finds answers that end in a loop, and so inflate acceptance."""
    requests = some_requests_in_full(session, _ENDINGS_READ, _LAST_REQUESTS)
    loops = _loops_in(requests)
    if not loops or len(loops) < _SHARE_OF_ANSWERS * len(requests):
        return
    rate = sum(loop.accepted for loop in loops) / sum(loop.drafted for loop in loops)
    segment = session.traffic_of(loops[-1].segment).whole
    high = _HIGH_ACCEPTANCE
    if has_enough_rounds(segment):
        high = min(high, (segment.tally.acceptance_rate or 0) * _ABOVE_USUAL)
    if rate < high:
        return
    yield Finding(
        "repetitive_output",
        "The text loops, and a loop is easy to draft: acceptance is higher than real answers "
        "would give.",
        "Read the answers. Use the model's chat template and its recommended sampling, or lower "
        f"--max-tokens, then measure again. {_AUDIT}",
        f"A loop ends {len(loops)} of {plural(len(requests), 'answer')} checked, with "
        f"{percent(rate)} of its drafts accepted: “{one_line(loops[-1].text.strip(), 60)}”",
        segment.id,
    )


def too_good_to_be_true(session: Session) -> Iterator[Finding]:
    """Finds a trained drafter that is hardly ever rejected, with no loop to explain it."""
    for traffic in session.traffic:
        segment = traffic.whole
        drafting, tally = segment.drafting, segment.tally
        is_its_own_drafter = (
            drafting.method == "draft_model" and drafting.drafter == traffic.setting.model
        )
        if drafting.copies_from_text or is_its_own_drafter:
            continue
        if not tally.drafted or not has_enough_rounds(segment):
            continue
        rate = tally.acceptance_rate or 0
        if wilson(rate, tally.rounds or 1).low < _TOO_GOOD or _loops_explain(session, traffic):
            continue
        yield Finding(
            "too_good_to_be_true",
            "Hardly any draft is rejected. Either the text is very easy, or drafts are kept "
            "unchecked.",
            f"Read the answers. {_AUDIT}",
            f"{tally.accepted:,} of {tally.drafted:,} drafted tokens were accepted "
            f"({percent(rate, 1)}).",
            segment.id,
        )


def _loops_explain(session: Session, traffic: SettingTraffic) -> bool:
    """Whether loops are reported, and some of them ran under that setting."""
    if not any(repetitive_output(session)):
        return False
    requests = some_requests_in_full(session, _ENDINGS_READ, _LAST_REQUESTS)
    return traffic.served(loop.segment for loop in _loops_in(requests))


def _loops_in(requests: list[Request]) -> list[_Loop]:
    loops = []
    for request in requests:
        if loop := _loop(request, len(request.rounds)):
            loops.append(loop)
    return loops


@weak_lru_cache(maxsize=4 * _ENDINGS_READ)
def _loop(request: Request, length: int) -> _Loop | None:
    """The loop that the request's first `length` rounds end in, if they do."""
    if request.tokens < _ENDING_TOKENS + 2 * _PHRASE_TOKENS:
        return None
    ending: list[Round] = []
    backwards: list[int] = []  # the answer's token ids, the last one first
    earliest = max(length - _TOKENS_SEARCHED, 0)
    for index in reversed(range(earliest, length)):
        round_ = request.rounds[index]
        if len(backwards) < _ENDING_TOKENS:
            ending.append(round_)
        backwards += reversed(round_.kept_ids)
        if len(backwards) >= _TOKENS_SEARCHED:
            break
    starts = range(len(backwards) - _PHRASE_TOKENS + 1)
    phrases = [tuple(backwards[start : start + _PHRASE_TOKENS]) for start in starts]
    counts = Counter(phrases)
    repeated = [phrase for phrase in phrases[:_ENDING_TOKENS] if counts[phrase] > 2]
    if len(repeated) < _LOOPING * _ENDING_TOKENS:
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
