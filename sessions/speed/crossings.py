"""Where a drafter's speed-up crosses 1.0, as the load or the context grows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.difference import Verdict
from specview.sessions.speed.results import Contest

AXES = ("concurrency", "request_rate", "context")


class Crossing(NamedTuple):
    """One drafter along one axis, with the other axes as in `held`."""

    family: Setting
    axis: str
    held: LoadLevel
    pays: dict[float, bool | None]  # at each measured value, in order; None: within noise

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """Each from the last value on one side of 1.0 to the first on the other, beyond noise."""
        decided = [(value, pays) for value, pays in self.pays.items() if pays is not None]
        pairs = pairwise(decided)
        return [(low, high) for (low, before), (high, after) in pairs if before != after]


def crossings(contests: Sequence[Contest]) -> Iterator[Crossing]:
    """A drafter pays at a load where any of its ks does."""
    drafters: dict[Setting, dict[LoadLevel, list[Verdict]]] = {}
    for contest in contests:
        for row in contest.rows:
            if (found := row.comparison) and found.measured.is_sound and found.baseline.is_sound:
                loads = drafters.setdefault(row.setting.family, {})
                loads.setdefault(row.setting.load, []).append(found.ratio.verdict(found.rivals))
    for family, loads in drafters.items():
        for axis in AXES:
            lines: dict[LoadLevel, dict[float, bool | None]] = {}
            for load, verdicts in loads.items():
                if isinstance(value := getattr(load, axis), int | float):
                    lines.setdefault(replace(load, **{axis: None}), {})[value] = _pays(verdicts)
            for held, line in lines.items():
                if len(line) > 1:
                    yield Crossing(family, axis, held, dict(sorted(line.items())))


def _pays(verdicts: Sequence[Verdict]) -> bool | None:
    if "faster" in verdicts:
        return True
    return None if "within_noise" in verdicts else False
