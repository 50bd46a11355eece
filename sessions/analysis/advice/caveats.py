"""What an advice does not know, and the run that would tell."""

from collections.abc import Iterator, Sequence

from specview.sessions.analysis.advice.curves import Curve
from specview.sessions.analysis.advice.model import WORTH_DRAFTING
from specview.sessions.analysis.advice.runs import Run, Setup
from specview.sessions.figures import percent, plural
from specview.sessions.intervals import FEWEST_ROUNDS
from specview.sessions.tally import Tally

_SWEEP = "`specview sweep --fast` measures it."
# How far one drafter's first position moves between runs: at one k, and from one k to another.
_DRIFT_AT_ONE_K, _DRIFT_OVER_K = 0.05, 0.12
_ROUNDS_TO_TELL_DRAFTERS = 1000


def notes_on(curve: Curve) -> Iterator[str]:
    evidence, ks, best = curve.setup.evidence, curve.ks, curve.best
    if curve.best_k is None:
        yield from _without_speed(curve)
    elif not curve.has_baseline:
        yield (
            "There is no baseline, so the speed-up is not known and no drafter at all may be "
            "faster. Add a run of the same prompts without a drafter."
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
    if best and best.k == ks[-1]:
        yield f"k={best.k} is the largest that was tried, and a larger one may be faster still."
    elif curve.best_k == 0:
        yield from _what_may_yet_pay(curve)
    for k, found in curve.comparisons.items():
        faster = best is None or found.speedup >= (best.speedup or 0)
        if faster and found.verdict == "within_noise":
            yield f"At k={k}, the difference from no drafter is within noise."
    for k in sorted({run.drafting.k or 0 for run in curve.runs if run.crashed}):
        yield f"The engine died at k={k}: find the cause before you deploy it."
    rounds = sum(run.tally.rounds for run in curve.runs if run.drafting.k == ks[-1])
    if 0 < rounds < FEWEST_ROUNDS:
        yield f"k={ks[-1]} has only {plural(rounds, 'round')}, too few to rely on."


def _what_may_yet_pay(curve: Curve) -> Iterator[str]:
    fastest = max(curve.by_k, key=lambda one: one.speedup or 0)
    if fastest.k == curve.ks[-1]:
        yield f"Speed is still highest at k={fastest.k}, the largest tried: a larger one may pay."
    elif fastest.k not in curve.ks and (fastest.speedup or 0) > 1:
        yield f"k={fastest.k} was not timed, and is predicted at {fastest.speedup:.2f}×: time it."


def _without_speed(curve: Curve) -> Iterator[str]:
    what = "One run alone shows" if len(curve.runs) == 1 else "These runs show"
    yield (
        f"{what} how much is accepted at each position, but not what a round costs. So neither "
        "the speed-up nor the best k can be known: that takes a baseline without a drafter, and "
        f"timed runs at a small and a large k. {_SWEEP}"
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


def mismatch(run: Run, other: Run) -> str:
    files = " and ".join(dict.fromkeys((run.file, other.file)))
    return (
        f"Runs in {files} do not compare, and are kept apart: "
        f"they differ in {_differences(run.setup, other.setup)}."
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
        for tally in (
            [Tally.of_counts(t.trial) for t in run.measured.timings]
            if run.measured
            else [run.tally]
        )
    ]
    return sorted((rates[0], file) for tally, file in tallies if (rates := tally.per_position))


def _differences(one: Setup, other: Setup) -> str:
    theirs = other.facts
    found = [
        f"{name} ({value or 'not set'} against {theirs[name] or 'not set'})"
        for name, value in one.facts.items()
        if value != theirs[name]
    ]
    return "; ".join(found) or "their sampling settings or number of GPUs"
