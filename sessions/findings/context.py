"""Acceptance that falls as the context grows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from specview.sessions.acceptance.intervals import (
    FEWEST_ROUNDS,
    Estimate,
    proportion,
    wilson,
)
from specview.sessions.findings.finding import Finding, some_requests_in_full, spread
from specview.sessions.model.caching import weak_lru_cache
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.text.figures import percent

_REQUESTS = 48  # sampled evenly
_LAST_REQUESTS = 4  # the newest, which are read besides
_ROUNDS = 3000  # in all, shared between the requests
_LEAST_GROWTH = 1000  # tokens; over less, a fall says more of the text than of its length
_FALLEN = 0.8  # the most that the late rate may be, as a share of the early one
_FEWEST_ANSWERS = 3


class _RoundSample(NamedTuple):
    context: int
    request: int
    segment: int
    hit: bool  # whether the first position was accepted, which hardly depends on k


def context_decay(session: Session) -> Iterator[Finding]:
    """Finds the settings whose acceptance falls as the context grows."""
    requests = some_requests_in_full(session, _REQUESTS, _LAST_REQUESTS)
    requests = [request for request in requests if request.outline.prompt_tokens is not None]
    contexts = [(request.outline.prompt_tokens or 0) + request.tokens for request in requests]
    if max(contexts, default=0) < _LEAST_GROWTH:
        return
    # The number of requests is rounded up to a power of two. So each one's share seldom changes
    # while requests are added, and the cache of `_samples` holds.
    rounds_each = _ROUNDS // 2 ** math.ceil(math.log2(len(requests)))
    alike: dict[object, list[_RoundSample]] = defaultdict(list)
    for request in requests:
        for sample in _samples(request, len(request.rounds), rounds_each):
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
    near, far = short[third // 2].context, long[third // 2].context  # the medians
    if far < max(2 * near, near + _LEAST_GROWTH):
        return None
    short_answers = {sample.request for sample in short}
    long_answers = {sample.request for sample in long}
    fewest_answers = min(len(short_answers), len(long_answers))
    if short_answers != long_answers and fewest_answers < _FEWEST_ANSWERS:
        return None  # it may be one hard prompt that happens to be long

    early, between, late = _rate(short), _rate(middle), _rate(long)
    has_fallen = late.value <= early.value * _FALLEN and late.high < early.low
    rises_again = between.high < late.low
    if not has_fallen or rises_again:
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
    """The share of hits, with an interval that allows for how answers differ."""
    answers: dict[int, list[bool]] = defaultdict(list)
    for sample in samples:
        answers[sample.request].append(sample.hit)
    groups = [(sum(hits), len(hits)) for hits in answers.values()]
    all_hits = sum(sample.hit for sample in samples)
    return proportion(all_hits, len(samples), groups) or wilson(0, 1)
