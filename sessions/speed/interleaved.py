"""Speed-up from an engine that times a decode step now and then, between a drafter's rounds."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from specview.sessions.model.segment import Segment, TimedStretch
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.model.tally import Tally
from specview.sessions.speed.difference import Ratio, Verdict
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.measurement import SHORTEST_TRIAL

FEWEST_STRETCHES = 5
_BATCHES = 12  # neighbouring stretches are alike, so the error comes from batches of them
_STRETCHES_KEPT = 2000  # the latest of each segment


class Interleaved(NamedTuple):
    """A speed-up measured inside one launch, so how two starts differ plays no part."""

    setting: Setting
    ratio: Ratio
    tokens: int
    segments: tuple[int, ...]
    accepted: int

    def verdict(self, rivals: int) -> Verdict:
        verdict = self.ratio.verdict(rivals)
        if verdict == "faster" and not self.accepted:  # only a disturbed timing can show this
            return "within_noise"
        return verdict


def interleaved(session: Session) -> list[Interleaved]:
    """A speed-up for each setting under which the engine timed enough decode steps."""
    timed = (segment for segment in session.timed_segments if segment.stretches)
    groups = grouped(timed, session.setting_of)
    timings = (_against_decode_steps(setting, segments) for setting, segments in groups.items())
    return [timing for timing in timings if timing]


def _against_decode_steps(setting: Setting, segments: Sequence[Segment]) -> Interleaved | None:
    """The time that decode steps would have taken for the same tokens, over the time taken."""
    stretches: list[TimedStretch] = []
    for segment in segments:
        stretches += segment.stretches[-_STRETCHES_KEPT:]
    baseline, taken = _times(stretches)
    if len(stretches) < FEWEST_STRETCHES or min(baseline, taken) < SHORTEST_TRIAL:
        return None
    speedup = baseline / taken

    # The relative standard error of a ratio of sums, by the method of batch means.
    batches = min(len(stretches), _BATCHES)
    edges = [batch * len(stretches) // batches for batch in range(batches + 1)]
    residuals = 0.0
    for start, end in pairwise(edges):
        batch_baseline, batch_taken = _times(stretches[start:end])
        residuals += (batch_baseline - speedup * batch_taken) ** 2
    error = math.sqrt(residuals * batches / (batches - 1)) / baseline
    return Interleaved(
        setting,
        Ratio(speedup, error, degrees=batches - 1),
        tokens=sum(stretch.tokens for stretch in stretches),
        segments=tuple(segment.id for segment in segments),
        accepted=Tally.total(segment.tally for segment in segments).accepted,
    )


def _times(stretches: Iterable[TimedStretch]) -> tuple[float, float]:
    """The seconds that the tokens would have taken with no drafter, and the seconds they took."""
    baseline = taken = 0.0
    for stretch in stretches:
        baseline += stretch.tokens * stretch.step_seconds
        taken += stretch.seconds
    return baseline, taken
