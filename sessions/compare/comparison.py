"""Each side against the first, with 95% intervals, and what spoils the comparison."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from specview.sessions.acceptance.configuration import split_settings
from specview.sessions.acceptance.intervals import Estimate, has_enough_rounds, per_position
from specview.sessions.compare.changes import PairChanges, changes_of
from specview.sessions.compare.evidence import (
    Evidence,
    evidence_in,
    is_of_unfinished_sweep,
    launches_timed_with,
)
from specview.sessions.compare.pairing import EvidencePair, pair_up
from specview.sessions.compare.race import Race, races_between
from specview.sessions.compare.sides import Side
from specview.sessions.model.bench_stats import WorkloadNames
from specview.sessions.speed.decision import UNFIT_WORDS
from specview.sessions.speed.measurement import grouped
from specview.sessions.text.figures import plural


class Caveat(NamedTuple):
    code: str
    message: str


class _SharedSetting(NamedTuple):
    """Settings that all sides must share, and what follows if they do not."""

    code: str
    settings: tuple[str, ...]
    what: str
    consequence: str
    must_be_known: bool = True


_CHECKS = (
    _SharedSetting("model", ("model",), "models", "Neither acceptance nor speed carries over."),
    _SharedSetting(
        "sampling",
        ("sampling", "top k", "repetition penalty"),
        "sampling",
        "Sampling changes acceptance by itself.",
    ),
    _SharedSetting("hardware", ("hardware",), "hardware", "Speeds do not compare."),
    _SharedSetting("launch_kind", ("launch kind",), "launch kinds", "Speeds do not compare."),
    _SharedSetting("concurrency", ("concurrency",), "concurrency", "Speeds do not compare."),
    _SharedSetting(
        "engine", ("engine", "vllm version"), "engines", "Speeds may differ by that alone."
    ),
    _SharedSetting(
        "dtype", ("dtype",), "precision", "Speed and text may differ by that alone.", False
    ),
)


class Gap(NamedTuple):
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


class SideDifference:
    """The changes from one or more sides to others, as a comparison shows them."""

    def __init__(self, changes: PairChanges, shown: EvidencePair | None = None) -> None:
        """`shown` has the two sides that it stands beside, if `changes` pools more launches."""
        self.changes = changes
        self.sides = changes.new.sides
        self.references = changes.old.sides
        self._shown = shown or changes.pair
        self.side = self._shown.new.sides[0]
        self.reference = self._shown.old.sides[0]

    @property
    def accepted_length(self) -> Gap | None:
        length = self.changes.length
        if length is None:
            return None
        bounds = [length.old * (bound - 1) for bound in length.bounds or ()]
        return Gap(length.new - length.old, *bounds)

    @cached_property
    def per_position(self) -> list[Gap | None]:
        """The difference in acceptance rate at each position that both sides drafted."""
        old, new = (per_position(evidence.traffic.whole) for evidence in self._shown)
        gaps = list(map(_minus, new, old))
        if self.changes.mix and self.changes.mix.has_conversations:
            return [Gap(gap.value) if gap else None for gap in gaps]
        return gaps

    @property
    def speed_ratio(self) -> Gap | None:
        speed = self.changes.speed
        if speed is None:
            return None
        low, high = speed.bounds or (None, None)
        return Gap(speed.ratio, low, high, neutral=1)

    @cached_property
    def speed_kind(self) -> str | None:
        """How far to trust the ratio: "fair" only if both speeds are, under the same conditions."""
        if not _alike(self.side, self.reference):
            return "unlike runs"
        kinds = {self.side.figures.speed_kind, self.reference.figures.speed_kind}
        return kinds.pop() if len(kinds) == 1 else "indicative"


class SideBySide:
    """Two or more sides, each compared with the reference, which is the first."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.reference = sides[0]
        self.shared, self.differing = split_settings([side.settings for side in sides])
        self.races = races_between(sides)
        self._files = list(grouped(sides, lambda side: side.file).values())
        self.caveats = [*self._measurement_caveats(), *self._launches_left_out(), *_caveats(sides)]
        self._differences: dict[tuple[Side, Side], SideDifference] = {}

    @property
    def differences(self) -> list[SideDifference]:
        others = (side for side in self.sides if side is not self.reference)
        return [self._between(side, self.reference) for side in others]

    @cached_property
    def like_settings(self) -> list[SideDifference]:
        """Each later file's settings against the same ones in the first, as the gate has them."""
        first, *later = self._files
        differences: list[SideDifference] = []
        for sides in later:
            differences += map(SideDifference, changes_of(pair_up(first, sides).pairs))
        return differences

    def _between(self, side: Side, reference: Side) -> SideDifference:
        if (side, reference) not in self._differences:
            shown = EvidencePair(Evidence([reference]), Evidence([side]))
            changes = self._pooled_changes(side, reference)
            self._differences[side, reference] = SideDifference(changes, shown)
        return self._differences[side, reference]

    def _pooled_changes(self, side: Side, reference: Side) -> PairChanges:
        """A setting's launches count together, as they do in `report` and the gate."""
        sides = self.launches_of(side)
        references = self.launches_of(reference)
        if reference in sides:  # two launches of one setting, against each other
            sides, references = [side], [reference]
        for like in self.like_settings:
            if like.sides == sides and like.references == references:
                return like.changes
        return PairChanges(EvidencePair(Evidence(references), Evidence(sides)))

    def launches_of(self, side: Side) -> list[Side]:
        """This side, and the others of its file that timed the same setting."""
        segments = launches_timed_with(side)
        same_file = [other for other in self.sides if other.session is side.session]
        return [other for other in same_file if other.segment.id in segments] or [side]

    def _launches_left_out(self) -> Iterator[Caveat]:
        partial = []
        for side in self.sides:
            picked = {other.segment.id for other in self.launches_of(side)}
            if not picked.issuperset(launches_timed_with(side)):
                partial.append(side.letter)
        if partial:
            yield Caveat(
                "some_launches",
                f"Other launches of the same setting are left out for {', '.join(partial)}, so "
                "`specview report` may give another speed-up. Name the whole file to count them.",
            )

    def _measurement_caveats(self) -> Iterator[Caveat]:
        for sides in self._files:
            if any(map(is_of_unfinished_sweep, sides)):
                yield Caveat("unfinished", f"{sides[0].file} is of an unfinished sweep.")
        unfit = []
        for sides in self._files:
            for evidence in evidence_in(sides):
                if evidence.measured:
                    unfit.append((evidence, evidence.measured.unfit))
        for difference in self.like_settings:
            unfit += difference.changes.unfit
        messages = []
        for evidence, reasons in unfit:
            letters = ", ".join(side.letter for side in evidence.sides)
            messages += [f"{letters} {UNFIT_WORDS[reason]}." for reason in reasons]
        for message in dict.fromkeys(messages):
            yield Caveat("unfit", message)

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


def _minus(new: Estimate | None, old: Estimate | None) -> Gap | None:
    """The difference of two independent rates, by Newcombe's method, which keeps their skew."""
    if new is None or old is None:
        return None
    difference = new.value - old.value
    down = math.hypot(new.value - new.low, old.high - old.value)
    up = math.hypot(new.high - new.value, old.value - old.low)
    return Gap(difference, difference - down, difference + up)


def _difference_data(difference: SideDifference) -> dict[str, Any]:
    return {
        "side": difference.side.letter,
        "against": difference.reference.letter,
        "sides": [side.letter for side in difference.sides],
        "against_sides": [side.letter for side in difference.references],
        "mean_accepted_length": _gap_data(difference.accepted_length),
        "per_position": list(map(_gap_data, difference.per_position)),
        "traffic": difference.changes.mix and difference.changes.mix.as_data(),
        "speed_ratio": _gap_data(difference.speed_ratio),
        "speed_kind": difference.speed_kind if difference.speed_ratio else None,
    }


def _gap_data(gap: Gap | None) -> dict[str, Any] | None:
    if gap is None:
        return None
    interval = None if gap.low is None else [gap.low, gap.high]
    return {"value": gap.value, "interval": interval, "beyond_noise": gap.beyond_noise}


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
    workloads = WorkloadNames()
    prompts = [_prompts(side, workloads) for side in sides]
    if not all(prompts):
        unknown.append("prompts")
    yield from _prompt_caveats(
        [side for side, asked in zip(sides, prompts, strict=True) if asked],
        [asked for asked in prompts if asked],
    )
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


def _value(side: Side, check: _SharedSetting) -> str:
    return " ".join(side.settings[name] for name in check.settings if name in side.settings)


def _by_value(values: dict[str, str]) -> str:
    letters: dict[str, list[str]] = {}
    for letter, value in values.items():
        letters.setdefault(value or "not known", []).append(letter)
    return "; ".join(f"{', '.join(group)}: {value}" for value, group in letters.items())


def _prompts(side: Side, workloads: WorkloadNames) -> set[object]:
    """The prompts themselves, or else the fingerprints that timed trials keep of them."""
    asked: set[object] = {request.prompt.messages for request in side.requests}
    asked.discard(())
    if not asked:
        for trial in side.segment.trials:
            # Each file has named its benchmarks alone, by totals that differ a little.
            asked.add(workloads.name(trial.served) if trial.served else trial.workload)
        asked.discard("")
    return asked


def _prompt_caveats(sides: Sequence[Side], asked: Sequence[set[object]]) -> Iterator[Caveat]:
    if any(prompts != asked[0] for prompts in asked):
        shared, total = len(set.intersection(*asked)), len(set.union(*asked))
        yield Caveat(
            "prompts",
            f"Different prompts ({shared} of {total} on every side). "
            "Acceptance depends on the prompt as much as on the drafter.",
        )
    partial = []
    for side in sides:
        if any(len(request.segments) > 1 for request in side.requests):
            partial.append(side.letter)
    if partial:
        yield Caveat(
            "partial_answers",
            f"{', '.join(partial)} saw only part of an answer. Some parts are easier to draft.",
        )
