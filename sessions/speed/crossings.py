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
        """The pairs of neighbouring values between which the speed-up clearly crosses 1.0."""
        decided = [(value, pays) for value, pays in self.pays.items() if pays is not None]
        pairs = pairwise(decided)
        return [(low, high) for (low, before), (high, after) in pairs if before != after]


def crossings(contests: Sequence[Contest]) -> Iterator[Crossing]:
    """A crossing for each drafter and axis. A drafter pays at a load if any of its ks does."""
    drafters: dict[Setting, dict[LoadLevel, list[Verdict]]] = {}
    for contest in contests:
        for row in contest.rows:
            comparison = row.comparison
            if comparison and comparison.measured.is_sound and comparison.baseline.is_sound:
                loads = drafters.setdefault(row.setting.family, {})
                verdict = comparison.ratio.verdict(comparison.rivals)
                loads.setdefault(row.setting.load, []).append(verdict)
    for family, loads in drafters.items():
        for axis in AXES:
            lines: dict[LoadLevel, dict[float, bool | None]] = {}
            for load, verdicts in loads.items():
                value = getattr(load, axis)
                if isinstance(value, int | float):
                    held = replace(load, **{axis: None})
                    lines.setdefault(held, {})[value] = _pays(verdicts)
            for held, line in lines.items():
                if len(line) > 1:
                    yield Crossing(family, axis, held, dict(sorted(line.items())))


def _pays(verdicts: Sequence[Verdict]) -> bool | None:
    if "faster" in verdicts:
        return True
    return None if "within_noise" in verdicts else False
