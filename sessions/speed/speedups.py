"""Each setting's measured speed-up, from either kind of evidence, as the app shows it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.speed.difference import Comparison, Verdict
from specview.sessions.speed.interleaved import Interleaved, interleaved
from specview.sessions.speed.results import comparisons
from specview.sessions.speed.unfit import UNFIT_WORDS, Unfit
from specview.sessions.text.figures import plural, span

_WORDS: dict[Verdict, str] = {
    "faster": "is faster than no drafter",
    "slower": "is slower than no drafter",
    "within_noise": "is not clearly faster or slower than no drafter",
    "noise_unknown": "against no drafter, timed once",
}


class Speedup(NamedTuple):
    setting: Setting
    value: float
    interval: tuple[float, float] | None  # 95%
    verdict: Verdict
    basis: str  # how it was measured, as a sentence
    segments: tuple[int, ...]
    unfit: tuple[Unfit, ...] = ()  # what rules it out, however fast it is

    @property
    def label(self) -> str:
        return self.setting.label

    @property
    def drafting(self) -> Drafting:
        return self.setting.drafting

    @property
    def sentence(self) -> str:
        interval = f" (95%: {span(self.interval)})" if self.interval else ""
        but = f" It {UNFIT_WORDS[self.unfit[0]]}." if self.unfit else ""
        return f"{self.label} {_WORDS[self.verdict]}: {self.value:.2f}×{interval}.{but}"


def speedups(session: Session) -> list[Speedup]:
    """Every sound speed-up. Clean launches are the better evidence, and come last."""
    launched = [
        _from_trials(comparison) for comparison in comparisons(session) if comparison.is_sound
    ]
    settings = {speedup.setting for speedup in launched}
    watched = [speedup for speedup in between_rounds(session) if speedup.setting not in settings]
    return watched + launched


def between_rounds(session: Session) -> list[Speedup]:
    """A speed-up for each setting under which the engine timed enough decode steps."""
    timed = interleaved(session)
    rival_counts = Counter(timing.setting.baseline for timing in timed)
    return [_from_decode_steps(timing, rival_counts[timing.setting.baseline]) for timing in timed]


def speedup_for(
    speedups: Sequence[Speedup], drafting: Drafting, segment: int | None
) -> Speedup | None:
    """The speed-up measured in that segment, else the last of that drafter and k."""
    wanted = _drafter_and_k(drafting)
    matches = [speedup for speedup in speedups if _drafter_and_k(speedup.drafting) == wanted]
    for speedup in reversed(matches):
        if segment in speedup.segments:
            return speedup
    return matches[-1] if matches else None


def _from_decode_steps(timing: Interleaved, rivals: int) -> Speedup:
    return Speedup(
        timing.setting,
        timing.ratio.value,
        timing.ratio.interval(rivals),
        timing.verdict(rivals),
        f"Timed against decode steps between rounds, over {plural(timing.tokens, 'token')}. "
        "It holds for these answers only.",
        timing.segments,
    )


def _from_trials(comparison: Comparison) -> Speedup:
    passes = (
        f"{plural(comparison.measured.repeats, 'timed run')} against {comparison.baseline.repeats}"
    )
    return Speedup(
        comparison.setting,
        comparison.speedup,
        comparison.interval,
        comparison.verdict,
        f"From {passes} with no drafter, on the same prompts.",
        tuple(comparison.measured.segments),
        comparison.measured.unfit,
    )


def _drafter_and_k(drafting: Drafting) -> tuple[object, ...]:
    return drafting.method, drafting.drafter, drafting.k
