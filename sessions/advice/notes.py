"""What an advice does not know or has reason to doubt, and the run that would tell."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from specview.sessions.acceptance.artificial import (
    ARTIFICE_REMEDIES,
    ARTIFICE_WORDS,
    WERE_THEY_RANDOM,
    may_be_random,
)
from specview.sessions.acceptance.catalogue import CREDIT, published
from specview.sessions.acceptance.intervals import FEWEST_ROUNDS
from specview.sessions.advice.curves import CountedRun, SpeedupCurve
from specview.sessions.advice.model import WORTH_DRAFTING
from specview.sessions.model.bench_stats import answer_length, is_overloaded, kept_up, queue_seconds
from specview.sessions.speed.measurement import Timing
from specview.sessions.speed.unfit import UNFIT_WORDS
from specview.sessions.text.figures import number, percent, plural

_SWEEP = "`specview sweep --fast` measures it."
# How far one drafter's first position moves between runs: at one k, and from one k to another.
_DRIFT_AT_ONE_K, _DRIFT_OVER_K = 0.05, 0.12
_ROUNDS_TO_TELL_DRAFTERS = 1000
_COST_NOISE = 1.05  # in AMD's sweeps, no round costs this much more than one at a larger k
_CHEAPEST_ROUND = 0.9  # in decode steps
_WORTH_A_LARGER_K = 0.1  # the last position's acceptance
_SPEEDUPS_DISAGREE = 1.15  # past this ratio, throughput and per-answer speed are both shown
_UNLIKE_ANSWERS = 1.1  # the longest mean answer over the shortest
_COLD_RUNS_NAMED = 4
_RUN_AGAIN = "Run the benchmark again on the warm server, or with --num-warmups."


def notes_on(curve: SpeedupCurve) -> Iterator[str]:
    """The sentences that go under a curve, with the doubts first."""
    ks, best, decision = curve.ks, curve.best, curve.decision
    has_baseline_row = 0 in curve.rows  # they are keyed by k
    if artifice := curve.artifice:
        yield f"This drafter {ARTIFICE_WORDS[artifice]}. {ARTIFICE_REMEDIES[artifice]}"
        return
    if any(may_be_random(measured.trials) for measured in curve.measured.values()):
        yield WERE_THEY_RANDOM
    yield from _doubts(curve)
    yield from _overload(curve)
    yield from _about_the_basis(curve)
    yield from _both_speeds(curve)
    if not curve.has_baseline and len(curve.costs) < 2 and not has_baseline_row:
        yield from _without_speed(curve)
    elif not curve.has_baseline and not has_baseline_row:
        yield (
            "There is no baseline that compares, so the speed-up is not known and no drafter at "
            "all may be faster. Add a run of the same prompts without a drafter."
        )
    elif len(curve.costs) == 1 and min(curve.costs) > 1:
        yield (
            f"Only k={min(curve.costs)} was timed, so how a round's cost grows with k is a guess, "
            "and the other rows are rough. Add a run at a small k."
        )
    if any(prediction.measured for prediction in curve.by_k) or has_baseline_row:
        if decision and decision.lacks:
            yield decision.lacks
        if curve.evidence != "fair":
            yield "These were timed against decode steps, and hold for the recorded answers only."
    elif curve.evidence == "indicative" and (curve.has_baseline or curve.likely_k):
        yield f"These speeds are from inspect launches, so they are only indicative. {_SWEEP}"
    if best and best.k != curve.decided_k:
        yield (
            f"Of those timed, k={curve.decided_k} wins. Measure k={best.k} next: "
            f"its {number(best.speedup, 2)}× is a prediction."
        )
    if best and best.k == ks[-1] and _larger_k_may_help(curve):
        yield f"k={best.k} is the largest that was tried, and a larger one may be faster still."
    elif curve.has_baseline and not best:
        yield from _what_may_yet_pay(curve)
    yield from _unfit(curve)
    rounds = sum(run.tally.rounds for run in curve.counted if run.k == ks[-1])
    if 0 < rounds < FEWEST_ROUNDS:
        yield f"k={ks[-1]} has only {plural(rounds, 'round')}, too few to rely on."
    yield from _published(curve)


def is_doubtful(curve: SpeedupCurve) -> bool:
    paced = any("paced" in row.unfit for row in curve.rows.values())
    return paced or bool(curve.artifice) or any(_doubts(curve)) or any(mixed_drafters(curve))


def speeds_disagree(curve: SpeedupCurve) -> list[int]:
    """The ks at which the speed-up in throughput is far from that of each answer."""
    ks = []
    for k, answer in curve.answer_speeds.items():
        total = curve.throughputs.get(k)
        if total and max(answer / total, total / answer) > _SPEEDUPS_DISAGREE:
            ks.append(k)
    return ks


def _doubts(curve: SpeedupCurve) -> Iterator[str]:
    if curve.evidence != "fair":
        return
    yield from _unlike_answers(curve)
    for k, measured in curve.measured.items():
        if "cold" in measured.unfit:
            yield f"{_cold(curve, {k: measured.cold})} That lowers throughput. {_RUN_AGAIN}"
        if "impossible" in measured.unfit:
            yield (
                f"k={k} {UNFIT_WORDS['impossible']}, and no speed-up is given. The baseline was "
                "cold or disturbed, or had other flags, or a proxy buffers the stream."
            )
    costs = curve.costs
    falls = [(costs[low] / costs[high], low, high) for low, high in combinations(costs, 2)]
    times, low, high = max(falls, default=(1.0, 0, 0))
    if times > _COST_NOISE:
        yield (
            f"A round at k={low} costs {times:.2f} times as much as one at k={high}, though it "
            f"does less. So the run at k={low} was cold or disturbed, or had other flags: time it "
            "again."
        )
    if not curve.has_baseline or not costs or curve.setting.load.request_rate:
        return
    k = min(costs, key=lambda k: costs[k])
    if costs[k] < _CHEAPEST_ROUND:
        yield (
            f"A round at k={k} costs {costs[k]:.2f} decode steps, though it does more work. "
            "So the baseline was cold or disturbed, or had other flags: time it again."
        )


def _unfit(curve: SpeedupCurve) -> Iterator[str]:
    """Why a k cannot be picked, whatever its speed. The doubts tell of cold and void timings."""
    for k, row in sorted(curve.rows.items()):
        who = f"k={k}" if k else "The baseline"
        for reason in row.unfit:
            if reason == "died":
                where = f"at k={k}" if k else "with no drafter"
                yield f"The engine died {where}: find the cause before you deploy it."
            elif reason not in ("cold", "impossible", "paced"):
                yield f"{who} {UNFIT_WORDS[reason]}."


def _overload(curve: SpeedupCurve) -> Iterator[str]:
    runs = []
    for k, measured in sorted(curve.measured.items()):
        trial = measured.trials[-1]
        if trial.served and trial.served.rate and is_overloaded(trial):
            share = trial.served.completed / trial.seconds / trial.served.rate
            runs.append(f"{percent(share)} at k={k}" if k else f"{percent(share)} with no drafter")
    if runs:
        yield (
            f"The server was overloaded: of the arrival rate it served {' and '.join(runs)}. So "
            "this compares capacity. For latency, measure at a rate that it keeps up with."
        )


def _about_the_basis(curve: SpeedupCurve) -> Iterator[str]:
    measured = curve.measured
    instead = "The speed-ups here are by time per token"
    still_cold = {
        k: measurement.cold
        for k, measurement in measured.items()
        if measurement.cold == measurement.timings
    }
    for k, measurement in measured.items():
        if measurement.cold and k not in still_cold:
            yield f"{_cold(curve, {k: measurement.cold})} The warm repeats count without it."
    if curve.basis != "time per token":
        return
    if still_cold:
        yield f"{_cold(curve, still_cold)} {instead}, which that hardly moves. {_RUN_AGAIN}"
    if all(kept_up(trial) for measurement in measured.values() for trial in measurement.trials):
        paced = "Every run kept up with its arrivals, so throughput shows only their rate."
        yield f"{paced} {instead}."


def _cold(curve: SpeedupCurve, cold: Mapping[int, Sequence[Timing]]) -> str:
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
            length = timing.trial.served and answer_length(timing.trial.served)
            if length:
                lengths.append((length, _run_name(curve, k, timing)))
    if not lengths:
        return
    short, first = min(lengths)
    long, second = max(lengths)
    if long > _UNLIKE_ANSWERS * short:
        yield (
            f"Answers average {short:,.0f} tokens in {first} and {long:,.0f} in {second}, and "
            "longer ones spread the cost of prefill. Run both with one output length and "
            "--ignore-eos."
        )


def _run_name(curve: SpeedupCurve, k: int, timing: Timing) -> str:
    file = curve.files[timing.file]
    return f"{file} at k={k}" if k else file


def _both_speeds(curve: SpeedupCurve) -> Iterator[str]:
    """Gives both throughput and per-answer speed if they disagree, or if requests queued.

    With a queue, a drafter can raise one of them and lower the other.
    """
    trials = [trial for measured in curve.measured.values() for trial in measured.trials]
    waits = [wait for trial in trials if (wait := queue_seconds(trial))]
    if waits:
        ks = [k for k in curve.answer_speeds if k in curve.throughputs]
    else:
        ks = speeds_disagree(curve)
    if not ks or curve.basis == "time per token":
        return
    k = max(ks, key=lambda k: curve.answer_speeds[k])
    total, answer = curve.throughputs[k], curve.answer_speeds[k]
    causes = ["Throughput also counts prefill, which a drafter does not speed up."]
    if waits:
        most = f"{max(waits):,.1f} s"
        causes = [f"The server was bound by its queue: the median first token took up to {most}."]
    if waits and answer > _SPEEDUPS_DISAGREE * total:
        causes.append(
            "Fewer run at once, as when the drafter takes room from the KV cache. Give the cache "
            "more room, or measure at a load that the server keeps up with."
        )
    yield (
        f"At k={k}, throughput is {total:.2f}× that of no drafter, and each answer is "
        f"{answer:.2f}× as fast. {' '.join(causes)}"
    )


def _larger_k_may_help(curve: SpeedupCurve) -> bool:
    """Whether a larger k could help. Its new positions are accepted less often than the last."""
    alive = not curve.per_position or curve.per_position[-1] >= _WORTH_A_LARGER_K
    return alive and not is_doubtful(curve)


def _published(curve: SpeedupCurve) -> Iterator[str]:
    """Compares the accepted length with a published one: at the best k, or else the largest."""
    drafting = curve.drafting
    for k in sorted(curve.ks, key=lambda k: (k != curve.best_k, -k)):
        if reference := published(curve.setting.model, drafting.method, drafting.drafter, k):
            length = number(curve.by_k[k - 1].accepted_length, 2)
            yield f"Your accepted length at k={k} is {length}. {reference.sentence} {CREDIT}"
            return


def _what_may_yet_pay(curve: SpeedupCurve) -> Iterator[str]:
    fastest = max(curve.by_k, key=lambda prediction: prediction.speedup or 0)
    # With a single k above 1, the speed at the smaller ks is only a guess.
    has_trend = len(curve.ks) > 1 or fastest.k == 1
    if fastest.speedup and fastest.k == curve.ks[-1] and has_trend and _larger_k_may_help(curve):
        yield f"Speed is still highest at k={fastest.k}, the largest tried: a larger one may pay."
    elif fastest.k not in curve.ks and (fastest.speedup or 0) > 1:
        yield f"k={fastest.k} was not timed, and is predicted at {fastest.speedup:.2f}×: time it."


def _without_speed(curve: SpeedupCurve) -> Iterator[str]:
    what = "One run alone shows" if len(curve.counted) == 1 else "These runs show"
    yield (
        f"{what} how much is accepted at each position, but not what a round costs. So neither "
        "the speed-up nor the best k can be known: that takes a baseline without a drafter, and "
        f"timed runs at a small and a large k, all on the same prompts. {_SWEEP}"
    )
    if curve.per_position and curve.per_position[0] >= WORTH_DRAFTING:
        yield (
            f"As a rule of thumb, start from k={curve.k_by_acceptance}, the last position "
            f"accepted at least {WORTH_DRAFTING:.0%} of the time."
        )
    elif curve.per_position:
        yield (
            f"Even the first position is accepted only {percent(curve.per_position[0])} of the "
            "time, so this drafter is unlikely to pay. `specview report` looks for the cause."
        )


def mixed_drafters(curve: SpeedupCurve) -> Iterator[str]:
    """Warns if benchmark results, which name no method, seem to come from different drafters."""
    if curve.drafting.method is not None:
        return
    runs = [run for run in curve.counted if run.tally.rounds >= _ROUNDS_TO_TELL_DRAFTERS]
    groups = [(_DRIFT_AT_ONE_K, [run for run in runs if run.k == k]) for k in curve.ks]
    for drift, group in [*groups, (_DRIFT_OVER_K, runs)]:
        firsts = _first_positions(group)
        if firsts and firsts[-1][0] - firsts[0][0] > drift:
            low, low_file = firsts[0]
            high, high_file = firsts[-1]
            yield (
                f"{low_file} and {high_file} seem to have different drafters or prompts (first "
                f"position {percent(low)} against {percent(high)}), yet are taken as one, so do "
                "not trust this advice. "
                "Pass one drafter's results, or save them with --metadata method=NAME."
            )
            return


def _first_positions(runs: Sequence[CountedRun]) -> list[tuple[float, str]]:
    return sorted((rates[0], run.file) for run in runs if (rates := run.tally.per_position))
