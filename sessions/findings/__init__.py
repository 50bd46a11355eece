"""Diagnoses of a session. Each rule looks at a bounded sample, so `find` can run live.

To add one, write a function that returns a Finding (finding.py) and list it in a table below.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from specview.sessions.acceptance.artificial import artifice_of
from specview.sessions.acceptance.intervals import (
    FEWEST_ROUNDS,
    has_enough_rounds,
    rounds_of,
    times_repeated,
)
from specview.sessions.findings.collapse import collapse
from specview.sessions.findings.context import context_decay
from specview.sessions.findings.failures import failures
from specview.sessions.findings.finding import TOO_FEW_ROUNDS, Finding
from specview.sessions.findings.inflated import repetitive_output, too_good_to_be_true
from specview.sessions.findings.positions import (
    cliff,
    dead_by_its_rates,
    dead_drafter,
    k_too_high,
    weak_drafter,
)
from specview.sessions.findings.rivals import baseline_drafts, odd_replica, slower_than_baseline
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.text.figures import plural

__all__ = ["Finding", "find", "rounds_needed"]

# A setting gets only the first of these that fits: each would also set off the ones after it.
_SETTING_RULES: tuple[Callable[[Session, Segment], Finding | None], ...] = (
    collapse,
    dead_drafter,
    weak_drafter,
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
    too_good_to_be_true,
)


def find(session: Session, *, by_sampling: bool = False) -> list[Finding]:
    """The findings of each setting's whole traffic, the weightiest first.

    With `by_sampling`, the acceptance of each sampling of a setting is judged apart. Acceptance
    from random prompts, or that vLLM made up, is not judged.
    """
    judged: list[SettingTraffic] = []
    for traffic in session.traffic:
        if artifice_of(traffic.whole):
            continue
        if by_sampling:
            judged += traffic.split_by_sampling().values()
        else:
            judged.append(traffic)

    findings = list(failures(session))
    undiagnosed = []
    for traffic in judged:
        if finding := _diagnosis(session, traffic):
            findings.append(_named(finding, traffic, by_sampling))
        else:
            undiagnosed.append(traffic)
    findings += _session_findings(session)

    # One finding stands for all the settings that have too few rounds.
    if small := _too_small(judged, undiagnosed):
        with_drafts = [traffic for traffic in small if traffic.tally.drafted]
        newest = with_drafts[-1] if with_drafts else small[-1]
        finding = _too_few_rounds(newest.whole, other_settings=len(small) - 1)
        findings.append(_named(finding, newest, by_sampling))
    return findings


def rounds_needed(segment: Segment) -> tuple[int, int] | None:
    """The rounds that a segment has and those that a diagnosis takes. None once it has enough."""
    if segment.drafting.k == 0 or segment.tally.rates or has_enough_rounds(segment):
        return None
    return int(_rounds(segment) / times_repeated(segment)), FEWEST_ROUNDS


def _rounds(segment: Segment) -> float:
    return rounds_of(segment.tally, segment.drafting.k)


def _diagnosis(session: Session, traffic: SettingTraffic) -> Finding | None:
    """The finding of the first rule that fits the setting."""
    if not _rounds(traffic.whole):
        return None
    for rule in _SETTING_RULES:
        if finding := rule(session, traffic.whole):
            return finding
    return None


def _session_findings(session: Session) -> Iterator[Finding]:
    for rule in _SESSION_RULES:
        for finding in rule(session):
            if finding.segment is None:
                yield finding
                continue
            traffic = session.traffic_of(finding.segment)
            # A baseline that drafts is a fault whatever its prompts were.
            if rule is baseline_drafts or not artifice_of(traffic.whole):
                yield _named(finding, traffic, by_sampling=False)


def _named(finding: Finding, traffic: SettingTraffic, by_sampling: bool) -> Finding:
    return replace(finding, setting=traffic.label_with_sampling if by_sampling else traffic.label)


def _too_small(
    judged: list[SettingTraffic], undiagnosed: list[SettingTraffic]
) -> list[SettingTraffic]:
    """The settings with too few rounds. One that never drafted counts only if all have too few."""
    small = [traffic for traffic in undiagnosed if rounds_needed(traffic.whole)]
    drafting = [traffic for traffic in judged if traffic.setting.k != 0 and not traffic.tally.rates]
    if len(small) == len(drafting):
        return small
    return [traffic for traffic in small if traffic.tally.drafted]


def _too_few_rounds(whole: Segment, other_settings: int) -> Finding:
    tally = whole.tally
    if tally.rounds_known:
        size = f"{plural(tally.rounds, 'round')} with a draft"
    else:
        size = plural(tally.drafted, "drafted token")
    if whole.all_rounds > 2 * tally.rounds + FEWEST_ROUNDS:
        size += f" in {whole.all_rounds:,} (it seldom has one)"
    passes = times_repeated(whole)
    if passes > 1:
        size += f", from {passes} passes that repeat the same answers"
    evidence = f"It has {size}. A full diagnosis takes {FEWEST_ROUNDS}."
    if other_settings:
        evidence += f" So far the same goes for {plural(other_settings, 'other setting')}."
    return Finding(
        TOO_FEW_ROUNDS,
        "There are too few rounds so far to rule out a fault.",
        "Run more prompts, or longer answers.",
        evidence,
        whole.id,
    )
