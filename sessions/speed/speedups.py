"""Each setting's measured speed-up, from either kind of evidence, as the app shows it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.speed.decision import UNFIT_WORDS
from specview.sessions.speed.difference import Comparison, Verdict
from specview.sessions.speed.measurement import Unfit
from specview.sessions.speed.plain_steps import interleaved
from specview.sessions.speed.results import comparisons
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
    """All that can be believed. Clean launches are the better evidence, and come last."""
    launched = [
        _from_trials(found)
        for found in comparisons(session)
        if found.measured.is_sound and found.baseline.is_sound
    ]
    settings = {found.setting for found in launched}
    return [found for found in between_rounds(session) if found.setting not in settings] + launched


def between_rounds(session: Session) -> list[Speedup]:
    """One for each setting under which the engine timed enough plain steps."""
    timed = interleaved(session)
    rivals = Counter(found.setting.baseline for found in timed)
    return [
        Speedup(
            found.setting,
            found.ratio.value,
            found.ratio.bounds(),
            found.verdict(rivals[found.setting.baseline]),
            f"Timed against plain steps between the rounds, over {plural(found.tokens, 'token')}. "
            "It holds for these answers only.",
            found.segments,
        )
        for found in timed
    ]


def speedup_for(
    found: Sequence[Speedup], drafting: Drafting, segment: int | None
) -> Speedup | None:
    """The one measured in that segment, else the last of that drafter and k."""
    same = [speedup for speedup in found if _name(speedup.drafting) == _name(drafting)]
    return max(reversed(same), key=lambda speedup: segment in speedup.segments, default=None)


def _from_trials(found: Comparison) -> Speedup:
    passes = f"{plural(found.measured.repeats, 'timed run')} against {found.baseline.repeats}"
    return Speedup(
        found.setting,
        found.speedup,
        found.interval,
        found.verdict,
        f"From {passes} with no drafter, on the same prompts.",
        tuple(found.measured.segments),
        found.measured.unfit,
    )


def _name(drafting: Drafting) -> tuple[object, ...]:
    return drafting.method, drafting.drafter, drafting.k
