"""The figures that a gate can check: their value, when two compare, and their noise."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from specview.sessions.analysis.speed import difference
from specview.sessions.analysis.speed.measurement import Measurement
from specview.sessions.compare.pairing import Pair, Setting
from specview.sessions.compare.sides import timings_of
from specview.sessions.intervals import Z, copies, round_variance, student_t
from specview.sessions.request import Request
from specview.sessions.served import Workloads, at_answer_speed, kept_up, time_per_token
from specview.sessions.tally import Tally

_SHARED_PROMPTS = 0.9  # of all: a few requests may fail
_FEWEST_PAIRS = 3
_SAME_FOR_SPEED = ("hardware", "engine", "launch kind")
_MANY_DEGREES = 1e6

PromptKey = Callable[[Request], Hashable]


class Figure(NamedTuple):
    label: str
    value: Callable[[Setting], float | None]
    obstacle: Callable[[Pair], str | None]  # why the two values do not compare
    interval: Callable[[Pair, float, int], tuple[float, float] | None]  # takes ratio and checks
    to_know_noise: str


def _prompt_key(pair: Pair) -> PromptKey:
    """A recording without text still has each prompt's category and length."""
    if all(one.prompt.messages or one.prompt_ids for side in pair for one in side.requests):
        return lambda one: hash(one.prompt.messages or one.prompt_ids)
    return lambda one: (one.outline.prompt.category, one.outline.prompt_tokens)


def _other_prompts(pair: Pair) -> str | None:
    old, new = (set(map(_prompt_key(pair), side.requests)) for side in pair)
    if old and new and len(old & new) < _SHARED_PROMPTS * len(old | new):
        return f"the prompts differ ({len(old & new):,} of {len(old | new):,} are in both files)"
    workloads = Workloads()
    trials = [trial for one in pair for side in one.sides for trial in side.segment.trials]
    names = dict.fromkeys(workloads.name(trial.served) for trial in trials if trial.served)
    return f"the workloads differ ({' against '.join(names)})" if len(names) > 1 else None


def _length_interval(pair: Pair, ratio: float, checks: int) -> tuple[float, float] | None:
    """The narrower of two that each hold: a few categories make the paired one very wide."""
    errors = (_paired_error(pair, checks), _unpaired_error(pair, checks))
    half = min((error for error in errors if error is not None), default=None)
    return None if half is None else (ratio * math.exp(-half), ratio * math.exp(half))


def _paired_error(pair: Pair, checks: int) -> float | None:
    """Prompts differ far more than two runs of one prompt do, and pairing takes that out."""
    key = _prompt_key(pair)
    old, new = (_by_prompt(side, key) for side in pair)
    if not (old and new):
        old, new = map(_by_category, pair)
    if len(old.keys() & new.keys()) < _FEWEST_PAIRS:
        return None
    # How far each prompt moves the logarithm of the ratio, by the delta method.
    pulls: dict[Hashable, float] = defaultdict(float)
    for sign, parts in ((-1, old), (1, new)):
        whole = Tally.total(parts.values())
        for name, part in parts.items():
            tokens = (part.rounds + part.accepted) / (whole.rounds + whole.accepted)
            pulls[name] += sign * (tokens - part.rounds / whole.rounds)
    degrees = len(pulls) - 1
    return student_t(degrees, checks) * math.hypot(*pulls.values()) * math.sqrt(1 + 1 / degrees)


def _unpaired_error(pair: Pair, checks: int) -> float | None:
    """By each file's largest segment, since another launch may repeat the same answers."""
    errors, same_text = [], _same_answers(pair)
    for setting in pair:
        largest = max(setting.sides, key=lambda side: side.segment.tally.rounds)
        if (found := largest.figures.length_estimate) is None:
            return None
        error = max(found.high - found.value, found.value - found.low) / Z
        if same_text:  # then how answers differ from one another is no noise
            tally = largest.segment.tally
            error = math.sqrt(round_variance(tally) * copies(largest.segment) / tally.rounds)
        errors.append(error / found.value)
    return math.hypot(*errors) * student_t(_MANY_DEGREES, checks)


def _same_answers(pair: Pair) -> bool:
    old, new = (
        {hash(tuple(ids)) for request in side.requests if (ids := request.token_ids)}
        for side in pair
    )
    return bool(old) and old == new


def _by_prompt(setting: Setting, key: PromptKey) -> dict[Hashable, Tally]:
    parts: dict[Hashable, Tally] = defaultdict(Tally)
    for side in setting.sides:
        for request, answer in side.segment.counted_answers().items():
            if answer.rounds:
                parts[key(side.session.requests[request])].add(answer)
    return parts


def _by_category(setting: Setting) -> dict[Hashable, Tally]:
    parts: dict[Hashable, Tally] = defaultdict(Tally)
    for trial in (trial for side in setting.sides for trial in side.segment.trials):
        if trial.rounds:
            parts[trial.category].add(Tally.of_counts(trial))
    return parts


def _timed(setting: Setting) -> Measurement:
    measured = timings_of(setting.sides)
    if all(kept_up(one.trial) and time_per_token(one.trial) for one in measured.timings):
        timings = (one._replace(trial=at_answer_speed(one.trial)) for one in measured.timings)
        return replace(measured, timings=tuple(timings))
    return measured


def _speed(setting: Setting) -> float | None:
    measured = _timed(setting)
    if measured.timings and any(side.segment.trials for side in setting.sides):
        return measured.speed
    return max(setting.sides, key=lambda side: side.segment.tokens).figures.tokens_per_second


def _unlike_speeds(pair: Pair) -> str | None:
    if any(side.figures.speed_kind == "observed" for one in pair for side in one.sides):
        return "a speed under a server's own traffic does not compare"
    for name in _SAME_FOR_SPEED:
        old, new = (side.settings.get(name) for side in pair)
        if old and new and old != new:
            return f"the {name} differs ({old} against {new})"
    return _other_prompts(pair)


def _speed_interval(pair: Pair, ratio: float, checks: int) -> tuple[float, float] | None:
    old, new = map(_timed, pair)
    found = difference.compare(new, old, checks) if old.timings and new.timings else None
    if found is None or found.interval is None:
        return None
    low, high = (ratio * bound / found.speedup for bound in found.interval)
    return low, high


FIGURES = {
    "length": Figure(
        "accepted length",
        lambda setting: setting.tally.mean_accepted_length,
        _other_prompts,
        _length_interval,
        "Compare files that have counts by position, as a sweep's recordings do.",
    ),
    "speed": Figure(
        "tokens/s",
        _speed,
        _unlike_speeds,
        _speed_interval,
        "Time each side twice or more: `sweep --repeats 3`, or `vllm bench serve --append-result`.",
    ),
}
