"""Each side against the first, with 95% intervals, and what spoils the comparison."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from specview.sessions.analysis.configuration import split_settings
from specview.sessions.analysis.speed import difference
from specview.sessions.compare.pairing import pair_up
from specview.sessions.compare.race import Race, races_between
from specview.sessions.compare.sides import Side, timings_of
from specview.sessions.figures import plural
from specview.sessions.intervals import Estimate, has_enough_rounds


class Caveat(NamedTuple):
    code: str
    message: str


class _Check(NamedTuple):
    code: str
    settings: tuple[str, ...]
    what: str
    consequence: str
    must_be_known: bool = True


_CHECKS = (
    _Check("model", ("model",), "models", "Neither acceptance nor speed carries over."),
    _Check(
        "sampling",
        ("sampling", "top k", "repetition penalty"),
        "sampling",
        "Sampling changes acceptance by itself.",
    ),
    _Check("hardware", ("hardware",), "hardware", "Speeds do not compare."),
    _Check("launch_kind", ("launch kind",), "launch kinds", "Speeds do not compare."),
    _Check("concurrency", ("concurrency",), "concurrency", "Speeds do not compare."),
    _Check("engine", ("engine", "vllm version"), "engines", "Speeds may differ by that alone."),
    _Check("dtype", ("dtype",), "precision", "Speed and text may differ by that alone.", False),
)


class Change(NamedTuple):
    """A difference or a ratio. Without an interval, nothing is known about its noise."""

    value: float
    low: float | None = None
    high: float | None = None
    neutral: float = 0.0

    @property
    def beyond_noise(self) -> bool | None:
        if self.low is None or self.high is None:
            return None
        return not self.low <= self.neutral <= self.high


class Difference(NamedTuple):
    side: Side
    reference: Side
    accepted_length: Change | None
    per_position: list[Change | None]  # over the positions that both drafted
    speed_ratio: Change | None

    @property
    def speed_kind(self) -> str | None:
        """Fair only if both speeds are, and they were taken under the same conditions."""
        if not _alike(self.side, self.reference):
            return "unlike runs"
        kinds = {self.side.figures.speed_kind, self.reference.figures.speed_kind}
        return kinds.pop() if len(kinds) == 1 else "indicative"


class Comparison:
    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.reference = sides[0]
        self.shared, self.differing = split_settings([side.settings for side in sides])
        self.caveats = list(_caveats(sides))
        self.races = races_between(sides)

    @property
    def differences(self) -> list[Difference]:
        return [_against(s, self.reference) for s in self.sides if s is not self.reference]

    @cached_property
    def like_settings(self) -> list[Difference]:
        """Each later file's sides against the same setting in the first file."""
        files = dict.fromkeys(side.file for side in self.sides)
        first, *later = ([side for side in self.sides if side.file == file] for file in files)
        return [
            _against(side, old.sides[0])
            for sides in later
            for old, new in pair_up(first, sides).pairs
            for side in new.sides
        ]

    def as_data(self) -> dict[str, Any]:
        return {
            "sides": [
                {"side": side.letter, "file": side.file} | side.figures.as_json()
                for side in self.sides
            ],
            "configuration": {"shared": self.shared, "differing": self.differing},
            "differences": list(map(_difference_data, self.differences)),
            "like_settings": list(map(_difference_data, self.like_settings)),
            "warnings": [caveat._asdict() for caveat in self.caveats],
            "races": list(map(_race, self.races)),
        }


def _against(side: Side, reference: Side) -> Difference:
    ours, theirs = side.figures, reference.figures
    length = _minus(ours.length_estimate, theirs.length_estimate)
    lengths = ours.mean_accepted_length, theirs.mean_accepted_length
    if length is None and lengths[0] is not None and lengths[1] is not None:
        length = Change(lengths[0] - lengths[1])
    positions = list(map(_minus, ours.position_estimates, theirs.position_estimates))
    return Difference(side, reference, length, positions, _speed_ratio(side, reference))


def _minus(ours: Estimate | None, theirs: Estimate | None) -> Change | None:
    """Newcombe's method, which keeps the two intervals' skew. It takes them as independent."""
    if ours is None or theirs is None:
        return None
    gap = ours.value - theirs.value
    down = math.hypot(ours.value - ours.low, theirs.high - theirs.value)
    up = math.hypot(ours.high - ours.value, theirs.value - theirs.low)
    return Change(gap, gap - down, gap + up)


def _speed_ratio(side: Side, reference: Side) -> Change | None:
    ours, theirs = side.figures.tokens_per_second, reference.figures.tokens_per_second
    if not ours or not theirs:
        return None
    ratio = ours / theirs
    samples = timings_of([side]), timings_of([reference])
    compared = difference.compare(*samples) if all(sample.timings for sample in samples) else None
    if compared is None or compared.interval is None:
        return Change(ratio, neutral=1)
    # Under concurrency an answer's pace is not the segment's, so only the spread carries over.
    low, high = (ratio * bound / compared.speedup for bound in compared.interval)
    return Change(ratio, low, high, neutral=1)


def _difference_data(found: Difference) -> dict[str, Any]:
    return {
        "side": found.side.letter,
        "against": found.reference.letter,
        "mean_accepted_length": _change(found.accepted_length),
        "per_position": list(map(_change, found.per_position)),
        "speed_ratio": _change(found.speed_ratio),
        "speed_kind": found.speed_kind if found.speed_ratio else None,
    }


def _change(change: Change | None) -> dict[str, Any] | None:
    if change is None:
        return None
    interval = None if change.low is None else [change.low, change.high]
    return {"value": change.value, "interval": interval, "beyond_noise": change.beyond_noise}


def _race(race: Race) -> dict[str, Any]:
    lanes = [
        {
            "side": lane.side.letter,
            "tokens": lane.request.tokens,
            "rounds": len(lane.request.rounds),
            "estimated": lane.estimated,
            "seconds": lane.seconds,
        }
        for lane in race.lanes
    ]
    return {"prompt": race.prompt.text, "same_text": race.same_text, "lanes": lanes}


def _caveats(sides: Sequence[Side]) -> Iterator[Caveat]:
    unknown = []
    for check in _CHECKS:
        values = {side.letter: _value(side, check) for side in sides}
        if len(set(values.values()) - {""}) > 1:
            message = f"Different {check.what} ({_by_value(values)}). {check.consequence}"
            yield Caveat(check.code, message)
        elif check.must_be_known and "" in values.values():
            unknown.append(check.settings[0])
    if any(not _prompts(side) for side in sides):
        unknown.append("prompts")
    yield from _prompt_caveats([side for side in sides if _prompts(side)])
    if unknown:
        names = ", ".join(unknown)
        yield Caveat("unknown", f"Not recorded on every side, so not checked: {names}.")
    thin = [
        f"{side.letter}: {plural(side.segment.tally.rounds, 'round')}"
        for side in sides
        if side.segment.tally.rounds and not has_enough_rounds(side.segment)
    ]
    if thin:
        yield Caveat("too_few_rounds", f"Too few rounds to conclude much ({'; '.join(thin)}).")


def _alike(side: Side, other: Side) -> bool:
    """Whether nothing known but their drafting or their flags sets two sides' speeds apart."""
    spoilers = {"prompts", *(check.code for check in _CHECKS)}
    return not any(caveat.code in spoilers for caveat in _caveats([side, other]))


def _value(side: Side, check: _Check) -> str:
    return " ".join(side.settings[name] for name in check.settings if name in side.settings)


def _by_value(values: dict[str, str]) -> str:
    letters: dict[str, list[str]] = {}
    for letter, value in values.items():
        letters.setdefault(value or "not known", []).append(letter)
    return "; ".join(f"{', '.join(group)}: {value}" for value, group in letters.items())


def _prompts(side: Side) -> set[object]:
    """The prompts themselves, or else the fingerprints that timed trials keep of them."""
    asked: set[object] = {r.prompt.messages for r in side.requests if r.prompt.messages}
    return asked or {trial.workload for trial in side.segment.trials if trial.workload}


def _prompt_caveats(sides: Sequence[Side]) -> Iterator[Caveat]:
    asked = [_prompts(side) for side in sides]
    if any(prompts != asked[0] for prompts in asked):
        shared, total = len(set.intersection(*asked)), len(set.union(*asked))
        yield Caveat(
            "prompts",
            f"Different prompts ({shared} of {total} on every side). "
            "Acceptance depends on the prompt as much as on the drafter.",
        )
    partial = [s.letter for s in sides if any(len(r.segments) > 1 for r in s.requests)]
    if partial:
        yield Caveat(
            "partial_answers",
            f"{', '.join(partial)} saw only part of an answer. Some parts are easier to draft.",
        )
