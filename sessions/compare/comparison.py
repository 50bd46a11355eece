"""Compares each side with the first, with 95% intervals, and gives the result as JSON data."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from specview.sessions.acceptance.configuration import split_settings
from specview.sessions.acceptance.intervals import Estimate, per_position
from specview.sessions.compare.caveats import caveats_of, ran_alike
from specview.sessions.compare.changes import PairChanges, changes_of
from specview.sessions.compare.evidence import Evidence, by_file, pooled_with
from specview.sessions.compare.pairing import EvidencePair, pair_up
from specview.sessions.compare.race import Race, races_between
from specview.sessions.compare.sides import Side


class Gap(NamedTuple):
    """A difference or a ratio. Without an interval, nothing is known about its noise."""

    value: float
    low: float | None = None
    high: float | None = None
    neutral: float = 0.0  # the value that means no change: 0 for a difference, 1 for a ratio

    @property
    def beyond_noise(self) -> bool | None:
        if self.low is None or self.high is None:
            return None
        return not self.low <= self.neutral <= self.high


class SideDifference:
    """The changes from one or more sides to others, as a comparison shows them."""

    def __init__(self, changes: PairChanges, shown: EvidencePair | None = None) -> None:
        """`shown` has the two sides of its row, if `changes` pools them with other launches."""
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
        difference = length.new - length.old
        if length.bounds is None:
            return Gap(difference)
        low, high = length.bounds  # of the ratio
        return Gap(difference, length.old * (low - 1), length.old * (high - 1))

    @cached_property
    def per_position(self) -> list[Gap | None]:
        """The difference in acceptance rate at each position that both sides drafted."""
        old = per_position(self._shown.old.traffic.whole)
        new = per_position(self._shown.new.traffic.whole)
        mix = self.changes.mix
        gaps = []
        for old_rate, new_rate in zip(old, new, strict=False):
            gap = _rate_difference(old_rate, new_rate)
            if gap and mix and mix.has_conversations:
                gap = Gap(gap.value)  # its interval takes answers as independent, and they are not
            gaps.append(gap)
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
        if not ran_alike(self.side, self.reference):
            return "unlike runs"
        kind = self.side.figures.speed_kind
        return kind if kind == self.reference.figures.speed_kind else "indicative"


class SideBySide:
    """Two or more sides, each compared with the reference, which is the first."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.reference = sides[0]
        self.shared, self.differing = split_settings([side.settings for side in sides])
        self.races = races_between(sides)
        self.like_settings = _like_settings(sides)
        self.caveats = caveats_of(sides, [like.changes for like in self.like_settings])
        self._differences: dict[tuple[Side, Side], SideDifference] = {}

    @property
    def differences(self) -> list[SideDifference]:
        others = (side for side in self.sides if side is not self.reference)
        return [self._between(side, self.reference) for side in others]

    def _between(self, side: Side, reference: Side) -> SideDifference:
        if (side, reference) not in self._differences:
            shown = EvidencePair(Evidence([reference]), Evidence([side]))
            changes = self._pooled_changes(side, reference)
            self._differences[side, reference] = SideDifference(changes, shown)
        return self._differences[side, reference]

    def _pooled_changes(self, side: Side, reference: Side) -> PairChanges:
        """A setting's launches count together, as they do in `report` and the gate."""
        sides = pooled_with(side, self.sides)
        references = pooled_with(reference, self.sides)
        if reference in sides:  # two launches of one setting, against each other
            sides, references = [side], [reference]
        for like in self.like_settings:
            if like.sides == sides and like.references == references:
                return like.changes
        return PairChanges(EvidencePair(Evidence(references), Evidence(sides)))

    def as_data(self) -> dict[str, Any]:
        return {
            "sides": list(map(_side_data, self.sides)),
            "configuration": {"shared": self.shared, "differing": self.differing},
            "differences": list(map(_difference_data, self.differences)),
            "like_settings": list(map(_difference_data, self.like_settings)),
            "warnings": [caveat._asdict() for caveat in self.caveats],
            "races": list(map(_race_data, self.races)),
        }


def _like_settings(sides: Sequence[Side]) -> list[SideDifference]:
    """Each later file's settings against the same ones in the first, as the gate pairs them."""
    first_file, *later_files = by_file(sides).values()
    differences = []
    for later_file in later_files:
        pairs = pair_up(first_file, later_file).pairs
        differences += [SideDifference(changes) for changes in changes_of(pairs)]
    return differences


def _rate_difference(old: Estimate | None, new: Estimate | None) -> Gap | None:
    """The difference of two independent rates, by Newcombe's method, which keeps their skew."""
    if new is None or old is None:
        return None
    difference = new.value - old.value
    down = math.hypot(new.value - new.low, old.high - old.value)
    up = math.hypot(new.high - new.value, old.value - old.low)
    return Gap(difference, difference - down, difference + up)


def _side_data(side: Side) -> dict[str, Any]:
    return {"side": side.letter, "file": side.file} | side.figures.as_json()


def _difference_data(difference: SideDifference) -> dict[str, Any]:
    mix = difference.changes.mix
    return {
        "side": difference.side.letter,
        "against": difference.reference.letter,
        "sides": [side.letter for side in difference.sides],
        "against_sides": [side.letter for side in difference.references],
        "mean_accepted_length": _gap_data(difference.accepted_length),
        "per_position": list(map(_gap_data, difference.per_position)),
        "traffic": mix.as_data() if mix else None,
        "speed_ratio": _gap_data(difference.speed_ratio),
        "speed_kind": difference.speed_kind if difference.speed_ratio else None,
    }


def _gap_data(gap: Gap | None) -> dict[str, Any] | None:
    if gap is None:
        return None
    interval = None if gap.low is None else [gap.low, gap.high]
    return {"value": gap.value, "interval": interval, "beyond_noise": gap.beyond_noise}


def _race_data(race: Race) -> dict[str, Any]:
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
