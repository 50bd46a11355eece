"""Signs that a curve's runs were unfair to each other, so that its advice may be wrong."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from specview.sessions.advice.curves import CountedRun, SpeedupCurve
from specview.sessions.model.bench_stats import answer_length
from specview.sessions.speed.difference import CHEAPEST_ROUND
from specview.sessions.speed.measurement import Timing
from specview.sessions.speed.unfit import REMEDIES, UNFIT_WORDS
from specview.sessions.text.figures import percent

# How far one drafter's first position moves between runs: at one k, and from one k to another.
_DRIFT_AT_ONE_K = 0.05
_DRIFT_OVER_K = 0.12
_ROUNDS_TO_TELL_DRAFTERS = 1000
_COST_NOISE = 1.05  # in AMD's sweeps, no round costs this much more than one at a larger k
_UNLIKE_ANSWERS = 1.1  # how much longer the mean answer of one run may be than another's
_COLD_RUNS_NAMED = 4


def timing_doubts(curve: SpeedupCurve) -> Iterator[str]:
    """Sentences on timings that look wrong. Only clean launches are held to this standard."""
    if curve.evidence != "fair":
        return
    yield from _unlike_answers(curve)
    for k, measured in curve.measured.items():
        if "cold" in measured.unfit:
            cold = cold_words(curve, {k: measured.cold})
            yield f"{cold} That lowers throughput. {REMEDIES['cold']}"
        if "impossible" in measured.unfit:
            yield (
                f"k={k} {UNFIT_WORDS['impossible']}, and no speed-up is given. The baseline was "
                "cold or disturbed, or had other flags, or a proxy buffers the stream."
            )
    yield from _cost_falls_with_k(curve.costs)
    if curve.has_baseline and not curve.setting.load.request_rate:
        yield from _cheaper_than_a_decode_step(curve.costs)


def _cost_falls_with_k(costs: Mapping[int, float]) -> Iterator[str]:
    falls = [(costs[low] / costs[high], low, high) for low, high in combinations(sorted(costs), 2)]
    if not falls:
        return
    times, low, high = max(falls)
    if times > _COST_NOISE:
        yield (
            f"A round at k={low} costs {times:.2f} times as much as one at k={high}, though it "
            f"does less. So the run at k={low} was cold or disturbed, or had other flags: time it "
            "again."
        )


def _cheaper_than_a_decode_step(costs: Mapping[int, float]) -> Iterator[str]:
    if not costs:
        return
    k = min(costs, key=lambda k: costs[k])
    if costs[k] < CHEAPEST_ROUND:
        yield (
            f"A round at k={k} costs {costs[k]:.2f} decode steps, though it does more work. "
            "So the baseline was cold or disturbed, or had other flags: time it again."
        )


def cold_words(curve: SpeedupCurve, cold: Mapping[int, Sequence[Timing]]) -> str:
    """Names the cold runs, given by k, with the times to first token that show it."""
    runs = []
    for k, timings in cold.items():
        for timing in timings:
            served = timing.trial.served
            if served and served.median_ttft:
                median = f"against a median of {1000 * served.median_ttft:,.0f} ms"
                runs.append(f"{_run_name(curve, k, timing)} ({served.p99_ttft:.1f} s, {median})")
    named = " and ".join(runs[:_COLD_RUNS_NAMED])
    return f"By the p99 time to first token, the server was cold in {named}."


def _unlike_answers(curve: SpeedupCurve) -> Iterator[str]:
    lengths = []
    for k, measured in curve.measured.items():
        for timing in measured.timings:
            served = timing.trial.served
            length = answer_length(served) if served else None
            if length:
                lengths.append((length, _run_name(curve, k, timing)))
    if not lengths:
        return
    short, shortest_run = min(lengths)
    long, longest_run = max(lengths)
    if long > _UNLIKE_ANSWERS * short:
        yield (
            f"Answers average {short:,.0f} tokens in {shortest_run} and {long:,.0f} in "
            f"{longest_run}, and longer ones spread the cost of prefill. Run both with one output "
            "length and --ignore-eos."
        )


def _run_name(curve: SpeedupCurve, k: int, timing: Timing) -> str:
    file = curve.files[timing.file]
    return f"{file} at k={k}" if k else file


def mixed_drafters(curve: SpeedupCurve) -> Iterator[str]:
    """Warns if benchmark results, which name no method, seem to come from different drafters."""
    if curve.drafting.method is not None:
        return
    runs = [run for run in curve.counted if run.tally.rounds >= _ROUNDS_TO_TELL_DRAFTERS]
    for k in curve.ks:
        runs_at_k = [run for run in runs if run.k == k]
        if warning := _drift_warning(runs_at_k, _DRIFT_AT_ONE_K):
            yield warning
            return
    if warning := _drift_warning(runs, _DRIFT_OVER_K):
        yield warning


def _drift_warning(runs: Sequence[CountedRun], allowed: float) -> str:
    """A warning if the runs' first positions differ by more than is allowed, or else ""."""
    firsts = [(run.tally.per_position[0], run.file) for run in runs if run.tally.per_position]
    if not firsts:
        return ""
    low, low_file = min(firsts)
    high, high_file = max(firsts)
    if high - low <= allowed:
        return ""
    return (
        f"{low_file} and {high_file} seem to have different drafters or prompts (first "
        f"position {percent(low)} against {percent(high)}), yet are taken as one, so do "
        "not trust this advice. "
        "Pass one drafter's results, or save them with --metadata method=NAME."
    )
