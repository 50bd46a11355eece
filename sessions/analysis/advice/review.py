"""Looks over like runs before their speeds are believed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from specview.sessions.analysis.advice.runs import Run
from specview.sessions.analysis.speedup import Timing
from specview.sessions.events import Trial
from specview.sessions.served import (
    answer_length,
    at_answer_speed,
    is_cold,
    kept_up,
    time_per_token,
)

_UNLIKE_ANSWERS = 1.1
_SHORTEST_TIME = 1e-9
_RUN_AGAIN = "Run the benchmark again on the warm server, or with --num-warmups."


class Review(NamedTuple):
    runs: list[Run]  # without the cold passes that warm ones can stand in for
    by_answer: bool  # throughput says nothing here, and time per token does
    remarks: list[str]
    doubts: list[str]  # what may make the pick wrong


def review(runs: Sequence[Run]) -> Review:
    """Takes one drafter's runs and their baselines."""
    trials = [trial for run in runs for trial in run.trials]
    p99s = [trial.served.p99_ttft for trial in trials if trial.served and trial.served.p99_ttft]
    concurrency, usual = runs[0].setup.conditions.concurrency, min(p99s, default=None)
    cold = {trial for trial in trials if trial.served and is_cold(trial, concurrency, usual)}
    warm_ks = {run.drafting.k for run in runs if not cold.issuperset(run.trials)}
    kept, remarks, doubts = [], [], list(_unlike_answers(runs))
    for run in runs:
        if run.measured and run.drafting.k in warm_ks and not cold.isdisjoint(run.trials):
            remarks.append(f"{_cold([run], cold)} The warm repeats count without it.")
            timings = tuple(one for one in run.measured.timings if one.trial not in cold)
            kept += [with_timings(run, timings)] if timings else []
        else:
            kept.append(run)
    still_cold = [run for run in kept if not cold.isdisjoint(run.trials)]
    paced = bool(trials) and all(map(kept_up, trials))
    by_answer = bool(still_cold or paced) and all(map(has_answer_speed, kept))
    instead = "The speed-ups here are by time per token"
    if still_cold and by_answer:
        remarks.append(
            f"{_cold(still_cold, cold)} {instead}, which that hardly moves. {_RUN_AGAIN}"
        )
    elif still_cold:
        doubts.append(f"{_cold(still_cold, cold)} That lowers throughput. {_RUN_AGAIN}")
    arrivals = "Every run kept up with its arrivals, so throughput shows only their rate."
    if paced and by_answer:
        remarks.append(f"{arrivals} {instead}.")
    elif paced:
        doubts.append(f"{arrivals} Pass results with their time per token, or with no set rate.")
    return Review(kept, by_answer, remarks, doubts)


def has_answer_speed(run: Run) -> bool:
    return bool(run.trials) and all((time_per_token(t) or 0) > _SHORTEST_TIME for t in run.trials)


def timed_by_answer(run: Run) -> Run:
    timings = run.measured.timings if run.measured else ()
    return with_timings(run, tuple(t._replace(trial=at_answer_speed(t.trial)) for t in timings))


def with_timings(run: Run, timings: tuple[Timing, ...]) -> Run:
    measured = run.measured and replace(run.measured, timings=timings)
    return replace(run, measured=measured, tally=measured.tally if measured else run.tally)


def _cold(runs: Sequence[Run], cold: set[Trial]) -> str:
    found = [
        f"{run.name} ({trial.served.p99_ttft:.1f} s, against a median of {1000 * median:,.0f} ms)"
        for run in runs
        for trial in run.trials
        if trial in cold and trial.served and (median := trial.served.median_ttft)
    ]
    return f"By the p99 time to first token, the server was cold in {' and '.join(found[:4])}."


def _unlike_answers(runs: Sequence[Run]) -> Iterator[str]:
    lengths = sorted(
        (length, run.name)
        for run in runs
        for trial in run.trials
        if trial.served and (length := answer_length(trial.served))
    )
    if lengths and lengths[-1][0] > _UNLIKE_ANSWERS * lengths[0][0]:
        (short, one), (long, other) = lengths[0], lengths[-1]
        yield (
            f"Answers average {short:,.0f} tokens in {one} and {long:,.0f} in {other}, and longer "
            "ones spread the cost of prefill. Run both with one output length and --ignore-eos."
        )
