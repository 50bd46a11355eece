"""Advice from any mix of recordings and benchmark results, and what it does not know."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from specview.sessions.analysis.advice.curves import Curve, Run, Setup, curve_of, runs_of
from specview.sessions.analysis.advice.model import WORTH_DRAFTING
from specview.sessions.errors import SpecviewError
from specview.sessions.figures import percent, plural
from specview.sessions.intervals import FEWEST_ROUNDS
from specview.sessions.session import Session
from specview.sessions.tally import Tally

_STRONGEST_FIRST = ("fair", "indicative", "none")
_MISMATCHES_NAMED = 5
_SWEEP = "`specview sweep --fast` measures it."
# How far one drafter's first position moves between runs: at one k, and from one k to another.
_DRIFT_AT_ONE_K, _DRIFT_OVER_K = 0.05, 0.12
_ROUNDS_TO_TELL_DRAFTERS = 1000


@dataclass(frozen=True)
class Advice:
    curves: list[Curve]  # the best founded first, and of those the fastest
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        curves = [_curve_json(curve) for curve in self.curves]
        return {**curves[0], "warnings": self.warnings, "curves": curves}


def advise(files: Iterable[tuple[str, Session]]) -> Advice:
    """Takes each file's name and its session."""
    runs = sorted(runs_of(files), key=lambda run: run.file)
    baselines: dict[Setup, list[Run]] = defaultdict(list)
    drafters: dict[tuple[Setup, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.drafting.method == "none":
            baselines[run.setup].append(run)
        elif run.drafting.k:
            drafters[run.setup, run.drafter].append(run)
    if not drafters:
        raise SpecviewError(
            "These files hold no run with a drafter and a known k, so there is no k to choose.",
            "Add a recording or a `vllm bench serve` result made with speculative decoding.",
        )
    every = [curve_of(group, baselines.get(setup, [])) for (setup, _), group in drafters.items()]
    strongest = {_pair(c): _strength(c) for c in sorted(every, key=_strength, reverse=True)}
    curves = _ranked([curve for curve in every if _strength(curve) == strongest[_pair(curve)]])
    outdone = [curve for curve in every if _strength(curve) > strongest[_pair(curve)]]
    warnings = [
        f"{file}: runs that were not timed as well as others of the same drafter are left out."
        for file in dict.fromkeys(run.file for curve in outdone for run in curve.runs)
    ]
    warnings += _mismatches(curves, baselines)
    warnings += [warning for curve in curves for warning in _mixed_drafters(curve)]
    return Advice(curves, warnings)


def _pair(curve: Curve) -> tuple[str, str]:
    return curve.setup.conditions.model, curve.runs[0].drafter


def _strength(curve: Curve) -> int:
    return _STRONGEST_FIRST.index(curve.setup.evidence)


def _ranked(curves: list[Curve]) -> list[Curve]:
    """Setups by how much they show, then by concurrency; within one, the fastest drafter first."""
    depth: dict[Setup, int] = defaultdict(int)
    for curve in curves:
        depth[curve.setup] = max(depth[curve.setup], min(len(curve.ks), 2))

    def rank(curve: Curve) -> tuple[object, ...]:
        fastest = max(one.speedup or 0 for one in ([curve.best] if curve.best else curve.by_k))
        setup = curve.setup
        founded = (_strength(curve), not curve.has_baseline, -depth[setup])
        return *founded, setup.conditions.concurrency or 0, repr(setup), not curve.best_k, -fastest

    return sorted(curves, key=rank)


def _mismatches(curves: list[Curve], baselines: dict[Setup, list[Run]]) -> list[str]:
    """A setup with its own baseline is a study of its own. Any other was meant for the first."""
    lead = curves[0].runs[0]
    setups = {curve.setup: curve.runs[0] for curve in curves}
    strays = [run for setup, run in setups.items() if setup not in baselines]
    strays += [runs[0] for setup, runs in baselines.items() if setup not in setups]
    timed = [run for run in strays if run.setup != lead.setup and run.setup.evidence != "none"]
    return [_mismatch(run, lead) for run in timed[:_MISMATCHES_NAMED]]


def _mismatch(run: Run, other: Run) -> str:
    files, theirs = " and ".join(dict.fromkeys((run.file, other.file))), other.setup.facts
    found = [
        f"{name} ({value or 'not set'} against {theirs[name] or 'not set'})"
        for name, value in run.setup.facts.items()
        if value != theirs[name]
    ]
    differences = "; ".join(found) or "their sampling settings or number of GPUs"
    return f"Runs in {files} do not compare, and are kept apart: they differ in {differences}."


def _curve_json(curve: Curve) -> dict[str, Any]:
    model, workload, concurrency, _ = curve.setup.conditions[:4]
    intervals = {k: found.interval for k, found in curve.comparisons.items()}
    return {
        "best_k": curve.best_k,
        "by_k": [{**found._asdict(), "interval": intervals.get(found.k)} for found in curve.by_k],
        "k_by_acceptance": curve.k_by_acceptance,
        "model": model or None,
        "method": curve.drafting.method,
        "drafter": curve.drafting.drafter,
        "concurrency": concurrency,
        "workload": workload or None,
        "timing": curve.setup.evidence,
        "has_baseline": curve.has_baseline,
        "notes": list(notes_on(curve)),
    }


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


def _mixed_drafters(curve: Curve) -> Iterator[str]:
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
