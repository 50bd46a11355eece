"""Where a drafter's speed-up crosses 1.0, as the load or the context grows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from specview.sessions.analysis.speedup import Comparison
from specview.sessions.settings import LoadLevel

AXES = ("concurrency", "request_rate", "context")


class Crossing(NamedTuple):
    """Along one axis, with the others held as in `held`."""

    axis: str
    held: LoadLevel
    pays: dict[float, bool | None]  # at each measured value, in order; None: within noise

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """Each from the last value on one side of 1.0 to the first on the other, beyond noise."""
        decided = [(value, pays) for value, pays in self.pays.items() if pays is not None]
        return [(low, high) for (low, one), (high, other) in pairwise(decided) if one != other]


def crossings(drafter: Sequence[Comparison]) -> Iterator[Crossing]:
    """Of one drafter, which pays where any of its k does."""
    for axis in AXES:
        lines: dict[LoadLevel, dict[float, list[Comparison]]] = {}
        for one in drafter:
            point = one.measured.conditions
            load = LoadLevel(point.concurrency, point.request_rate, point.context)
            if isinstance(value := getattr(load, axis), int | float):
                held = replace(load, **{axis: None})
                lines.setdefault(held, {}).setdefault(value, []).append(one)
        for held, line in lines.items():
            if len(line) > 1:
                yield Crossing(axis, held, {value: _pays(line[value]) for value in sorted(line)})


def _pays(rivals: Sequence[Comparison]) -> bool | None:
    decided = [one.speedup > 1 for one in rivals if one.verdict != "within_noise"]
    return any(decided) or (False if len(decided) == len(rivals) else None)
