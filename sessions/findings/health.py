"""Whether a setting's acceptance is healthy. That takes evidence, and not just no finding.

Only totals are read, so a recording and the /metrics page of the same traffic get the same answer.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from specview.sessions.acceptance.artificial import (
    ARTIFICE_REMEDIES,
    ARTIFICE_WORDS,
    artifice_of,
)
from specview.sessions.acceptance.intervals import rounds_of, times_repeated, wilson
from specview.sessions.advice.model import WORTH_DRAFTING
from specview.sessions.findings import rounds_needed
from specview.sessions.findings.finding import TOO_FEW_ROUNDS, WEAK_DRAFTER, Finding
from specview.sessions.model.segment import Segment
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.text.figures import percent, plural

LEAST_ACCEPTANCE = 0.10  # of all drafted tokens

HealthVerdict = Literal["healthy", "weak", "faulty", "undecided"]


class Health(NamedTuple):
    verdict: HealthVerdict
    sentence: str  # the verdict with its evidence, or with what would decide it


def health_of(traffic: SettingTraffic, findings: Iterable[Finding]) -> Health | None:
    """Judges a setting, given the session's findings. With no drafter, it gives None."""
    whole = traffic.whole
    if traffic.setting.k == 0:
        return None
    if artifice := artifice_of(whole):
        remedy = ARTIFICE_REMEDIES[artifice].removesuffix(".")
        return _undecided(f"it {ARTIFICE_WORDS[artifice]}. {remedy}")
    for finding in findings:
        is_fault = finding.code not in (TOO_FEW_ROUNDS, WEAK_DRAFTER)
        if is_fault and finding.segment in traffic.segments:
            return Health("faulty", finding.message)
    if whole.tally.rates:
        return _undecided("this source states rates, and not the counts behind them")
    if progress := rounds_needed(whole):
        rounds, needed = progress
        return _undecided(f"{rounds:,} of the {needed:,} rounds that a diagnosis takes")
    return _by_acceptance(whole)


def _by_acceptance(whole: Segment) -> Health:
    tally = whole.tally
    rounds = rounds_of(tally, whole.drafting.k)
    distinct_rounds = rounds / times_repeated(whole)
    rate = wilson(tally.acceptance_rate or 0, distinct_rounds)
    evidence = f"{percent(rate.value)} of drafted tokens are accepted"
    if tally.positions_known and tally.accepted_at:
        first = wilson(tally.accepted_at[0] / rounds, distinct_rounds)
        first_at_least, first_at_most = first.low, first.high
        evidence = (
            f"the first draft token is accepted in {percent(first.value)} "
            f"of {plural(tally.rounds, 'round')}"
        )
        if rate.low < LEAST_ACCEPTANCE:
            evidence += f", and {percent(rate.value)} of all drafted tokens"
    else:
        # The first position does at least as well as the mean. At best, it has all accepted tokens.
        first_at_least = rate.low
        first_at_most = wilson(tally.accepted / rounds, distinct_rounds).high
    if first_at_least >= WORTH_DRAFTING and rate.low >= LEAST_ACCEPTANCE:
        return Health("healthy", f"Acceptance looks healthy: {evidence}.")
    if first_at_most < WORTH_DRAFTING:
        return Health("weak", f"Acceptance is weak: {evidence}. Try another drafter.")
    if rate.high < LEAST_ACCEPTANCE:
        return Health("weak", f"Acceptance is weak: {evidence}. Try a lower k.")
    if not tally.positions_known:
        return _undecided(f"{evidence}, and this source has no positions")
    return _undecided(f"{evidence}, which is close to weak. More rounds would tell")


def _undecided(reason: str) -> Health:
    return Health("undecided", f"Acceptance is undecided: {reason}.")
