"""What an advice does not know or has reason to doubt, and the run that would tell."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from specview.sessions.analysis.advice.curves import Curve
from specview.sessions.analysis.advice.model import WORTH_DRAFTING
from specview.sessions.analysis.advice.runs import Run
from specview.sessions.catalogue import CREDIT, published
from specview.sessions.figures import number, percent, plural
from specview.sessions.intervals import FEWEST_ROUNDS
from specview.sessions.served import queue_seconds
from specview.sessions.tally import Tally

_SWEEP = "`specview sweep --fast` measures it."
# How far one drafter's first position moves between runs: at one k, and from one k to another.
_DRIFT_AT_ONE_K, _DRIFT_OVER_K = 0.05, 0.12
_ROUNDS_TO_TELL_DRAFTERS = 1000
_COST_NOISE = 1.05  # in AMD's sweeps, no round costs this much more than one at a larger k
_CHEAPEST_ROUND = 0.9  # in plain steps
_WORTH_GOING_ON = 0.1  # the last position's acceptance
_APART = 1.15


def notes_on(curve: Curve) -> Iterator[str]:
    evidence, ks, best = curve.setup.evidence, curve.ks, curve.best
    yield from _doubts(curve)
    yield from curve.review.remarks
    yield from _both_speeds(curve)
    if curve.best_k is None:
        yield from _without_speed(curve)
    elif not curve.has_baseline:
        yield (
            "There is no baseline that compares, so the speed-up is not known and no drafter at "
            "all may be faster. Add a run of the same prompts without a drafter."
        )
    elif len(ks) == 1 and ks != [1]:
        yield (
            f"Only k={ks[0]} was timed, so how a round's cost grows with k is a guess, and the "
            "other rows are rough. Add a run at a small k."
        )
    if evidence == "indicative" and curve.best_k is not None:
        yield f"These speeds are from inspect launches, so the pick is only indicative. {_SWEEP}"
    elif best and not best.measured and curve.has_baseline:
        timed = f" Of those timed, k={curve.winner.drafting.k} wins." if curve.winner else ""
        yield f"k={best.k} is a prediction: time it to confirm it.{timed}"
    if best and best.k == ks[-1] and _may_go_on(curve):
        yield f"k={best.k} is the largest that was tried, and a larger one may be faster still."
    elif curve.best_k == 0:
        yield from _what_may_yet_pay(curve)
    for k, found in curve.comparisons.items():
        faster = best is None or found.speedup >= (best.speedup or 0)
        if faster and found.verdict == "within_noise":
            yield f"At k={k}, the difference from no drafter is within noise."
    for k in sorted({run.drafting.k or 0 for run in curve.runs if run.crashed}):
        yield f"The engine died at k={k}: find the cause before you deploy it."
    for run in curve.review.runs:
        if run.misses_slo or run.fell_behind:
            who = f"At k={run.drafting.k}" if run.drafting.k else "With no drafter"
            what = "missed the sweep's SLO" if run.misses_slo else "fell behind its arrivals"
            yield f"{who}, the server {what}."
    rounds = sum(run.tally.rounds for run in curve.runs if run.drafting.k == ks[-1])
    if 0 < rounds < FEWEST_ROUNDS:
        yield f"k={ks[-1]} has only {plural(rounds, 'round')}, too few to rely on."
    yield from _published(curve)


def is_doubtful(curve: Curve) -> bool:
    return any(_doubts(curve)) or any(mixed_drafters(curve))


def speeds_disagree(curve: Curve) -> list[int]:
    """The ks at which throughput and the speed of each answer tell different stories."""
    return [
        k
        for k, answer in curve.answer_speeds.items()
        if (total := curve.throughputs.get(k)) and max(answer / total, total / answer) > _APART
    ]


def _doubts(curve: Curve) -> Iterator[str]:
    yield from curve.review.doubts
    if curve.setup.evidence != "fair":
        return
    costs = curve.costs
    falls = [(costs[low] / costs[high], low, high) for low, high in combinations(costs, 2)]
    if falls and (fall := max(falls))[0] > _COST_NOISE:
        times, low, high = fall
        yield (
            f"A round at k={low} costs {times:.2f} times as much as one at k={high}, though it "
            f"does less. So the run at k={low} was cold or disturbed, or had other flags: time it "
            "again."
        )
    if (
        curve.has_baseline
        and (k := min(costs, key=costs.__getitem__))
        and costs[k] < _CHEAPEST_ROUND
    ):
        yield (
            f"A round at k={k} costs {costs[k]:.2f} plain steps, though it does all that one does. "
            "So the baseline was cold or disturbed, or had other flags: time it again."
        )


def _both_speeds(curve: Curve) -> Iterator[str]:
    """A queue always gets both, since there a drafter can help the one and hurt the other."""
    waits = [wait for run in curve.review.runs for t in run.trials if (wait := queue_seconds(t))]
    ks = (
        [k for k in curve.answer_speeds if k in curve.throughputs]
        if waits
        else speeds_disagree(curve)
    )
    if not ks or curve.review.by_answer:
        return
    k = max(ks, key=curve.answer_speeds.__getitem__)
    total, answer = curve.throughputs[k], curve.answer_speeds[k]
    causes = ["Throughput also counts prefill, which a drafter does not speed up."]
    if waits:
        most = f"{max(waits):,.1f} s"
        causes = [f"The server was bound by its queue: the median first token took up to {most}."]
    if waits and answer > _APART * total:
        causes.append(
            "Fewer run at once, as when the drafter takes room from the KV cache. Give the cache "
            "more room, or measure at a load that the server keeps up with."
        )
    yield (
        f"At k={k}, throughput is {total:.2f}× that of no drafter, and each answer is "
        f"{answer:.2f}× as fast. {' '.join(causes)}"
    )


def _may_go_on(curve: Curve) -> bool:
    """A larger k adds only positions that are accepted less often than the last."""
    alive = not curve.per_position or curve.per_position[-1] >= _WORTH_GOING_ON
    return alive and not is_doubtful(curve)


def _published(curve: Curve) -> Iterator[str]:
    """At the pick if it was run, else at the largest k."""
    drafting = curve.drafting
    for k in sorted(curve.ks, key=lambda k: (k != curve.best_k, -k)):
        if found := published(curve.setup.conditions.model, drafting.method, drafting.drafter, k):
            ours = number(curve.by_k[k - 1].accepted_length, 2)
            yield f"Your accepted length at k={k} is {ours}. {found.sentence} {CREDIT}"
            return


def _what_may_yet_pay(curve: Curve) -> Iterator[str]:
    fastest = max(curve.by_k, key=lambda one: one.speedup or 0)
    rises = fastest.k == curve.ks[-1] and (len(curve.ks) > 1 or fastest.k == 1)  # else a guess
    if rises and _may_go_on(curve):
        yield f"Speed is still highest at k={fastest.k}, the largest tried: a larger one may pay."
    elif fastest.k not in curve.ks and (fastest.speedup or 0) > 1:
        yield f"k={fastest.k} was not timed, and is predicted at {fastest.speedup:.2f}×: time it."


def _without_speed(curve: Curve) -> Iterator[str]:
    what = "One run alone shows" if len(curve.runs) == 1 else "These runs show"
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


def mixed_drafters(curve: Curve) -> Iterator[str]:
    """A benchmark result does not name its method, but its first position gives it away."""
    if curve.drafting.method is not None:
        return
    runs = [run for run in curve.runs if run.tally.rounds >= _ROUNDS_TO_TELL_DRAFTERS]
    groups = [(_DRIFT_AT_ONE_K, [run for run in runs if run.drafting.k == k]) for k in curve.ks]
    for drift, group in [*groups, (_DRIFT_OVER_K, runs)]:
        firsts = _first_positions(group)
        if firsts and firsts[-1][0] - firsts[0][0] > drift:
            (low, one), (high, other) = firsts[0], firsts[-1]
            yield (
                f"{one} and {other} seem to have different drafters or prompts (first position "
                f"{percent(low)} against {percent(high)}), yet are taken as one, so do not trust "
                "this advice. Pass one drafter's results, or save them with --metadata method=NAME."
            )
            return


def _first_positions(runs: Sequence[Run]) -> list[tuple[float, str]]:
    tallies = [
        (tally, run.file)
        for run in runs
        for tally in ([*map(Tally.of_counts, run.trials)] or [run.tally])
    ]
    return sorted((rates[0], file) for tally, file in tallies if (rates := tally.per_position))
