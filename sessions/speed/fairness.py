"""Checks that rival measurements compare fairly, and marks those that do not."""

from collections.abc import Sequence
from dataclasses import replace

from specview.sessions.acceptance.artificial import artifice_in
from specview.sessions.model.bench_stats import is_cold, kept_up, time_per_token
from specview.sessions.speed.measurement import SHORTEST_TRIAL, Measurement

_FAIR_SHARE = 0.95  # of the requests that its rivals answered: refusing is no way to win


def reviewed(rivals: Sequence[Measurement]) -> list[Measurement]:
    """Puts measurements that are to be compared on one basis, and marks the unfair ones."""
    rivals = _on_one_basis(_without_cold_passes(rivals))
    shares = [rival.latency.answered_share if rival.latency else 1.0 for rival in rivals]
    results = []
    for rival, share in zip(rivals, shares, strict=True):
        if share < _FAIR_SHARE * max(shares):
            rival = rival.marked("refused")
        results.append(rival)
    return results


def with_artifice_marked(rivals: list[Measurement]) -> list[Measurement]:
    """Marks acceptance that means nothing. Rivals share their prompts, so one may name them."""
    trials = [trial for rival in rivals for trial in rival.trials]
    results = []
    for rival in rivals:
        if artifice := artifice_in(rival.drafting, trials):
            rival = rival.marked(artifice)
        results.append(rival)
    return results


def _without_cold_passes(rivals: Sequence[Measurement]) -> list[Measurement]:
    served = [trial.served for rival in rivals for trial in rival.trials if trial.served]
    usual_p99 = min((result.p99_ttft for result in served if result.p99_ttft), default=None)
    results = []
    for rival in rivals:
        concurrency = rival.setting.load.concurrency
        cold = tuple(
            timing for timing in rival.timings if is_cold(timing.trial, concurrency, usual_p99)
        )
        if cold:
            warm = tuple(timing for timing in rival.timings if timing not in cold)
            rival = replace(rival, timings=warm or cold, cold=cold)
        results.append(rival)
    return results


def _on_one_basis(rivals: list[Measurement]) -> list[Measurement]:
    """A cold start and a set rate of arrivals spoil throughput, but not the time per token."""
    trials = [trial for rival in rivals for trial in rival.trials]
    if not all(trial.served for trial in trials):
        return rivals
    paced = all(map(kept_up, trials))
    cold = [rival for rival in rivals if rival.timings == rival.cold]
    if not (paced or cold):
        return [replace(rival, basis="throughput") for rival in rivals]
    if all((time_per_token(trial) or 0) > SHORTEST_TRIAL for trial in trials):
        return [replace(rival, basis="time per token") for rival in rivals]
    if paced:
        return [rival.marked("paced") for rival in rivals]
    return [rival.marked("cold") if rival in cold else rival for rival in rivals]
