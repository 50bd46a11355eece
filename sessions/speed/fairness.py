"""Checks that rival measurements compare fairly, and marks those that do not."""

from collections.abc import Sequence
from dataclasses import replace

from specview.sessions.acceptance.artificial import artifice_in
from specview.sessions.model.bench_stats import is_cold, kept_up, time_per_token
from specview.sessions.speed.measurement import SHORTEST_TRIAL, Measurement, trials_of

# Refusing requests is no way to win: a setting must answer this share of what the best one did.
_FAIR_SHARE = 0.95


def reviewed(rivals: Sequence[Measurement]) -> list[Measurement]:
    """Puts measurements that are to be compared on one basis, and marks the unfair ones."""
    rivals = _on_one_basis(_without_cold_passes(rivals))
    most_answered = max(map(_answered_share, rivals), default=1.0)
    results = []
    for rival in rivals:
        if _answered_share(rival) < _FAIR_SHARE * most_answered:
            rival = rival.marked("refused")
        results.append(rival)
    return results


def _answered_share(measured: Measurement) -> float:
    return measured.latency.answered_share if measured.latency else 1.0


def with_artifice_marked(rivals: list[Measurement]) -> list[Measurement]:
    """Marks the rivals whose acceptance is artificial, as with random prompts.

    Rivals share their prompts, so what the trials of one say about them holds for all.
    """
    trials = trials_of(rivals)
    results = []
    for rival in rivals:
        if artifice := artifice_in(rival.drafting, trials):
            rival = rival.marked(artifice)
        results.append(rival)
    return results


def _without_cold_passes(rivals: Sequence[Measurement]) -> list[Measurement]:
    """Notes each rival's passes on a cold server, and leaves them out if it has warm ones."""
    p99s = []
    for rival in rivals:
        p99s += [served.p99_ttft for served in rival.served if served.p99_ttft]
    warm_p99 = min(p99s, default=None)

    results = []
    for rival in rivals:
        warm, cold = [], []
        for timing in rival.timings:
            if is_cold(timing.trial, rival.setting.load.concurrency, warm_p99):
                cold.append(timing)
            else:
                warm.append(timing)
        if cold:
            rival = replace(rival, timings=tuple(warm or cold), cold=tuple(cold))
        results.append(rival)
    return results


def _on_one_basis(rivals: list[Measurement]) -> list[Measurement]:
    """Compares benchmark results by throughput, or by time per token where that is spoiled.

    A cold start and a set rate of arrivals spoil throughput, but not the time per token.
    """
    trials = trials_of(rivals)
    if not all(trial.served for trial in trials):
        return rivals
    is_paced = all(map(kept_up, trials))
    if not is_paced and not any(rival.is_all_cold for rival in rivals):
        return [replace(rival, basis="throughput") for rival in rivals]
    if all((time_per_token(trial) or 0) > SHORTEST_TRIAL for trial in trials):
        return [replace(rival, basis="time per token") for rival in rivals]
    # There is no time per token to fall back on.
    results = []
    for rival in rivals:
        if is_paced:
            rival = rival.marked("paced")
        elif rival.is_all_cold:
            rival = rival.marked("cold")
        results.append(rival)
    return results
