"""Diagnoses. Each rule looks at a bounded sample, so `find` can run live."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from specview.sessions.analysis.findings.answers import context_decay, repetitive_output
from specview.sessions.analysis.findings.collapse import collapse
from specview.sessions.analysis.findings.failures import failures
from specview.sessions.analysis.findings.finding import Finding
from specview.sessions.analysis.findings.positions import (
    cliff,
    dead_by_its_rates,
    dead_drafter,
    k_too_high,
)
from specview.sessions.analysis.findings.rivals import (
    baseline_drafts,
    odd_replica,
    slower_than_baseline,
)
from specview.sessions.figures import plural
from specview.sessions.intervals import FEWEST_ROUNDS, copies, has_enough_rounds, rounds_of
from specview.sessions.segment import Segment
from specview.sessions.session import Session

__all__ = ["Finding", "find", "rounds_needed"]

# A segment gets only the first of these that fits: each would also set off the ones after it.
_SEGMENT_RULES: tuple[Callable[[Session, Segment], Finding | None], ...] = (
    collapse,
    dead_drafter,
    cliff,
    k_too_high,
)
_SESSION_RULES: tuple[Callable[[Session], Iterable[Finding]], ...] = (
    baseline_drafts,
    dead_by_its_rates,
    slower_than_baseline,
    odd_replica,
    context_decay,
    repetitive_output,
)


def find(session: Session) -> list[Finding]:
    """The weightiest first, and nothing for a healthy run."""
    found = list(failures(session))
    for segment in (segment for segment in session.segments.values() if _rounds(segment)):
        if finding := next(filter(None, (rule(session, segment) for rule in _SEGMENT_RULES)), None):
            found.append(finding)
    diagnosed = {finding.segment for finding in found}
    found += (finding for rule in _SESSION_RULES for finding in rule(session))
    found += _too_few_rounds(session, diagnosed)
    labels = {number: segment.label for number, segment in session.segments.items()}
    return [
        one if one.segment is None else replace(one, setting=labels[one.segment]) for one in found
    ]


def rounds_needed(segment: Segment) -> tuple[int, int] | None:
    """The rounds that it has, and how many it takes before no finding means no known fault."""
    if segment.drafting.k == 0 or segment.tally.rates or has_enough_rounds(segment):
        return None
    return int(_rounds(segment) / copies(segment)), FEWEST_ROUNDS


def _rounds(segment: Segment) -> float:
    return rounds_of(segment.tally, segment.drafting.k)


def _too_few_rounds(session: Session, diagnosed: set[int | None]) -> Iterator[Finding]:
    """Once, for the newest setting that no other segment speaks for."""
    drafting = [s for s in session.segments.values() if s.drafting.k != 0 and not s.tally.rates]
    judged = {_setting(s) for s in drafting if has_enough_rounds(s) or s.id in diagnosed}
    small = [s for s in drafting if _setting(s) not in judged and (s.tally.drafted or not judged)]
    if not small:
        return
    newest = next((segment for segment in reversed(small) if segment.tally.drafted), small[-1])
    tally = newest.tally
    size = (
        f"{plural(tally.rounds, 'round')} with a draft"
        if tally.rounds_known
        else plural(tally.drafted, "drafted token")
    )
    if newest.all_rounds > 2 * tally.rounds + FEWEST_ROUNDS:
        size += f" in {newest.all_rounds:,} (it seldom has one)"
    if (times := copies(newest)) > 1:
        size += f", from {times} passes that repeat the same answers"
    others = f" So far the same goes for {plural(len(small) - 1, 'other segment')}."
    yield Finding(
        "too_few_rounds",
        "There are too few rounds so far to rule out a fault.",
        "Run more prompts, or longer answers.",
        f"It has {size}. A full diagnosis takes {FEWEST_ROUNDS}.{others * (len(small) > 1)}",
        newest.id,
    )


def _setting(segment: Segment) -> tuple[object, ...]:
    drafting = segment.drafting
    return drafting.method, drafting.drafter, drafting.k, segment.started.sampling
