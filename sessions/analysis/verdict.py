"""Is this drafter making the model faster? Only a measurement answers that."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from specview.sessions.analysis.speedup import Comparison, Verdict, comparisons
from specview.sessions.figures import plural, span
from specview.sessions.intervals import student_t
from specview.sessions.segment import Segment, Stretch
from specview.sessions.session import Session
from specview.sessions.settings import Drafting

FEWEST_STRETCHES = 5
_BATCHES = 12  # neighbouring stretches are alike, so longer runs of them are the sample
_STRETCHES_KEPT = 2000
_WORDS: dict[Verdict, str] = {
    "faster": "is faster than no drafter",
    "slower": "is slower than no drafter",
    "within_noise": "is not clearly faster or slower than no drafter",
    "noise_unknown": "against no drafter, timed once",
}


class Speedup(NamedTuple):
    label: str  # of the setting
    drafting: Drafting
    value: float
    interval: tuple[float, float] | None  # 95%
    verdict: Verdict
    basis: str  # how it was measured, as a sentence
    segments: tuple[int, ...]

    @property
    def sentence(self) -> str:
        interval = f" (95%: {span(self.interval)})" if self.interval else ""
        return f"{self.label} {_WORDS[self.verdict]}: {self.value:.2f}×{interval}."


def speedups(session: Session) -> list[Speedup]:
    """All that were measured. Those from clean launches come last, as the better evidence."""
    return between_rounds(session) + [_from_trials(session, one) for one in comparisons(session)]


def between_rounds(session: Session) -> list[Speedup]:
    """For each setting under which the engine timed enough plain steps."""
    paced: dict[str, list[Segment]] = {}
    for segment in session.segments.values():
        if segment.stretches:
            paced.setdefault(repr(segment.drafting), []).append(segment)
    return [*filter(None, map(against_plain_steps, paced.values()))]


def speedup_for(
    found: Sequence[Speedup], drafting: Drafting, segment: int | None
) -> Speedup | None:
    """The one measured in that segment, else the last of that drafter and k."""
    same = [one for one in found if _name(one.drafting) == _name(drafting)]
    return max(reversed(same), key=lambda one: segment in one.segments, default=None)


def against_plain_steps(segments: Sequence[Segment]) -> Speedup | None:
    """The time that plain steps would have taken for the same tokens, over the time taken."""
    stretches = [one for part in segments for one in part.stretches[-_STRETCHES_KEPT:]]
    if len(stretches) < FEWEST_STRETCHES:
        return None
    count, size = min(len(stretches), _BATCHES), len(stretches)
    batches = [
        _times(stretches[at * size // count : (at + 1) * size // count]) for at in range(count)
    ]
    plain, taken = _times(stretches)
    if min(plain, taken) < 1e-9:
        return None
    value = plain / taken
    residuals = sum((own_plain - value * own) ** 2 for own_plain, own in batches)
    half = student_t(count - 1) * math.sqrt(residuals * count / (count - 1)) / plain
    low, high = value * math.exp(-half), value * math.exp(half)
    drafting, tokens = segments[-1].drafting, sum(one.tokens for one in stretches)
    return Speedup(
        drafting.label,
        drafting,
        value,
        (low, high),
        "faster" if low > 1 else "slower" if high < 1 else "within_noise",
        f"Timed against plain steps between the rounds, over {plural(tokens, 'token')} of these "
        "answers.",
        tuple(segment.id for segment in segments),
    )


def _times(stretches: Iterable[Stretch]) -> tuple[float, float]:
    plain = taken = 0.0
    for one in stretches:
        plain += one.tokens * one.plain_seconds
        taken += one.seconds
    return plain, taken


def _from_trials(session: Session, found: Comparison) -> Speedup:
    segments = tuple(found.measured.segments)
    label, concurrency = session.segments[segments[-1]].label, found.concurrency or 1
    passes = f"{plural(found.measured.repeats, 'timed run')} against {found.baseline.repeats}"
    return Speedup(
        label + f" at concurrency {concurrency}" * (concurrency > 1),
        found.drafting,
        found.speedup,
        found.interval,
        found.verdict,
        f"From {passes} with no drafter, on the same prompts.",
        segments,
    )


def _name(drafting: Drafting) -> tuple[object, ...]:
    return drafting.method, drafting.drafter, drafting.k
