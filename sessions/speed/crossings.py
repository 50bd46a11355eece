"""Where a drafter's speed-up crosses 1.0, as the load or the context grows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.speed.difference import Verdict
from specview.sessions.speed.results import Contest, rows_of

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
        decided = [value for value, pays in self.pays.items() if pays is not None]
        return [(low, high) for low, high in pairwise(decided) if self.pays[low] != self.pays[high]]


def crossings(contests: Sequence[Contest]) -> Iterator[Crossing]:
    """A crossing for each drafter and axis. A drafter pays at a load if any of its ks does."""
    drafters: dict[Setting, dict[LoadLevel, list[Verdict]]] = {}
    for row in rows_of(contests):
        if comparison := row.sound_comparison:
            verdicts = drafters.setdefault(row.setting.family, {})
            verdict = comparison.ratio.verdict(comparison.rivals)
            verdicts.setdefault(row.setting.load, []).append(verdict)
    for family, verdicts in drafters.items():
        for axis in AXES:
            yield from _along(axis, family, verdicts)


def _along(
    axis: str, family: Setting, verdicts: dict[LoadLevel, list[Verdict]]
) -> Iterator[Crossing]:
    """A crossing for each set of two or more loads that differ only on this axis."""
    lines: dict[LoadLevel, dict[float, bool | None]] = {}
    for load in verdicts:
        value = getattr(load, axis)
        if isinstance(value, int | float):
            held = replace(load, **{axis: None})
            lines.setdefault(held, {})[value] = _pays(verdicts[load])
    for held, line in lines.items():
        if len(line) > 1:
            yield Crossing(family, axis, held, dict(sorted(line.items())))


def _pays(verdicts: Sequence[Verdict]) -> bool | None:
    if "faster" in verdicts:
        return True
    return None if "within_noise" in verdicts else False
