"""Speed-up from an engine that times a decode step now and then, between a drafter's rounds."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from specview.sessions.model.segment import Segment, TimedStretch
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.model.tally import Tally
from specview.sessions.speed.difference import Ratio, Verdict
from specview.sessions.speed.measurement import grouped

FEWEST_STRETCHES = 5
_BATCHES = 12  # neighbouring stretches are alike, so longer runs of them are the sample
_STRETCHES_KEPT = 2000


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
    stretches = [stretch for part in segments for stretch in part.stretches[-_STRETCHES_KEPT:]]
    baseline, taken = _times(stretches)
    if len(stretches) < FEWEST_STRETCHES or min(baseline, taken) < 1e-9:
        return None
    size = len(stretches)
    count = min(size, _BATCHES)
    batches = [
        _times(stretches[at * size // count : (at + 1) * size // count]) for at in range(count)
    ]
    speedup = baseline / taken
    # The relative standard error of a ratio of sums, by the method of batch means.
    residuals = 0.0
    for batch_baseline, batch_taken in batches:
        residuals += (batch_baseline - speedup * batch_taken) ** 2
    error = math.sqrt(residuals * count / (count - 1)) / baseline
    return Interleaved(
        setting,
        Ratio(speedup, error, count - 1),
        sum(stretch.tokens for stretch in stretches),
        tuple(segment.id for segment in segments),
        Tally.total(segment.tally for segment in segments).accepted,
    )


def _times(stretches: Iterable[TimedStretch]) -> tuple[float, float]:
    """The seconds that the tokens would have taken with no drafter, and the seconds they took."""
    baseline = taken = 0.0
    for stretch in stretches:
        baseline += stretch.tokens * stretch.step_seconds
        taken += stretch.seconds
    return baseline, taken
