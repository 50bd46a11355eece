"""What single answers show: acceptance that falls as the context grows, or is inflated."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from specview.sessions.acceptance.intervals import (
    FEWEST_ROUNDS,
    Estimate,
    has_enough_rounds,
    proportion,
    wilson,
)
from specview.sessions.findings.finding import Finding, some_requests_in_full, spread
from specview.sessions.model.caching import weak_lru_cache
from specview.sessions.model.events import Round
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import percent, plural

_AUDIT = "`specview audit` on the recording tells whether the target itself would write this."
_TOO_GOOD = 0.97  # the best drafters keep about 90% of their first tokens, and fewer of later ones
_REQUESTS, _LAST_REQUESTS = 48, 4
_ROUNDS = 3000  # in all, shared between the requests
_LEAST_GROWTH = 1000  # tokens; over less, a fall says more of the text than of its length
_FALLEN = 0.8
_FEWEST_ANSWERS = 3
_ENDINGS_READ = 16
_TOKENS_SEARCHED = 512  # tokens, from the answer's end
_ENDING_TOKENS = 48
_PHRASE_TOKENS = 6
_LOOPING = 0.8  # of the ending's phrases were said twice before
_SHARE_OF_ANSWERS = 0.1
_HIGH_ACCEPTANCE = 0.6
_ABOVE_USUAL = 1.25  # times the setting's own rate also counts as high


class _RoundSample(NamedTuple):
    context: int
    request: int
    segment: int
    hit: bool  # the first position, which hardly depends on k


def context_decay(session: Session) -> Iterator[Finding]:
    """Finds the settings whose acceptance falls as the context grows."""
    requests = some_requests_in_full(session, _REQUESTS, _LAST_REQUESTS)
    requests = [request for request in requests if request.outline.prompt_tokens is not None]
    if all(
        (request.outline.prompt_tokens or 0) + request.tokens < _LEAST_GROWTH
        for request in requests
    ):
        return
    # A power of two divides the rounds, so that the cache holds while requests are added.
    share = _ROUNDS >> (len(requests) - 1).bit_length()
    alike: dict[object, list[_RoundSample]] = defaultdict(list)
    for request in requests:
        for sample in _samples(request, len(request.rounds), share):
            # Long prompts that are also hotter, or of another kind, must not pass for a decay.
            family = session.traffic_of(sample.segment).setting.family
            sampling = session.segments[sample.segment].sampling_label
            alike[family, sampling, request.outline.prompt.category].append(sample)
    findings: dict[SettingTraffic, Finding] = {}
    for samples in alike.values():
        finding = _decay_in(samples)
        if finding and finding.segment is not None:
            findings[session.traffic_of(finding.segment)] = finding
    yield from findings.values()


@weak_lru_cache(maxsize=2 * _REQUESTS)
def _samples(request: Request, length: int, count: int) -> list[_RoundSample]:
    """Samples about `count` of the request's first `length` rounds.

    A round's context is estimated from its index, which saves reading the rounds before it.
    """
    prompt_tokens = request.outline.prompt_tokens or 0
    tokens_per_round = request.tokens / max(length, 1)
    samples = []
    for index in spread(range(length), count):
        round_ = request.rounds[index]
        if round_.verified and not round_.estimated:
            context = prompt_tokens + round(index * tokens_per_round)
            samples.append(_RoundSample(context, request.id, round_.segment, round_.accepted > 0))
    return samples


def _decay_in(samples: list[_RoundSample]) -> Finding | None:
    """Compares the third of the samples with the shortest context to that with the longest."""
    samples.sort()
    third = len(samples) // 3
    if third < FEWEST_ROUNDS:
        return None
    short, middle, long = samples[:third], samples[third:-third], samples[-third:]
    near, far = short[third // 2].context, long[third // 2].context
    answers = [{sample.request for sample in part} for part in (short, long)]
    if far < max(2 * near, near + _LEAST_GROWTH):
        return None
    if answers[0] != answers[1] and min(map(len, answers)) < _FEWEST_ANSWERS:
        return None  # one hard prompt that happens to be long
    early, between, late = _rate(short), _rate(middle), _rate(long)
    if late.value > early.value * _FALLEN or late.high >= early.low or between.high < late.low:
        return None
    return Finding(
        "context_decay",
        "Acceptance falls as the context grows.",
        "Check the drafter's max_position_embeddings and rope settings against the target's: many "
        "drafters are trained on short texts. Measure with prompts as long as your real ones.",
        f"Position 1 was accepted in {percent(early.value)} of sampled rounds near {near:,} "
        f"tokens of context, and in {percent(late.value)} near {far:,} ({third:,} rounds each).",
        long[-1].segment,
    )


def _rate(samples: list[_RoundSample]) -> Estimate:
    answers: dict[int, list[bool]] = defaultdict(list)
    for sample in samples:
        answers[sample.request].append(sample.hit)
    groups = [(sum(hits), len(hits)) for hits in answers.values()]
    return proportion(sum(hits for hits, _ in groups), len(samples), groups) or wilson(0, 1)


class _Loop(NamedTuple):
    segment: int
    drafted: int
    accepted: int
    text: str


def repetitive_output(session: Session) -> Iterator[Finding]:
    """Finds answers that end in a loop, and so inflate acceptance."""
    requests = some_requests_in_full(session, _ENDINGS_READ, _LAST_REQUESTS)
    loops = []
    for request in requests:
        if loop := _loop(request, len(request.rounds)):
            loops.append(loop)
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
        is_the_target = (
            drafting.method == "draft_model" and drafting.drafter == traffic.setting.model
        )
        if drafting.copies or is_the_target or not (tally.drafted and has_enough_rounds(segment)):
            continue
        rate = tally.acceptance_rate or 0
        if wilson(rate, tally.rounds or 1).low < _TOO_GOOD or any(repetitive_output(session)):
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


@weak_lru_cache(maxsize=4 * _ENDINGS_READ)
def _loop(request: Request, length: int) -> _Loop | None:
    """The loop that the request's first `length` rounds end in, if they do."""
    if request.tokens < _ENDING_TOKENS + 2 * _PHRASE_TOKENS:
        return None
    ending: list[Round] = []
    backwards: list[int] = []
    for at in range(length - 1, max(length - _TOKENS_SEARCHED, 0) - 1, -1):
        round_ = request.rounds[at]
        if len(backwards) < _ENDING_TOKENS:
            ending.append(round_)
        backwards += reversed(round_.kept_ids)
        if len(backwards) >= _TOKENS_SEARCHED:
            break
    phrases = list(zip(*(backwards[at:] for at in range(_PHRASE_TOKENS)), strict=False))
    counts = Counter(phrases)
    if sum(counts[phrase] > 2 for phrase in phrases[:_ENDING_TOKENS]) < _LOOPING * _ENDING_TOKENS:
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
