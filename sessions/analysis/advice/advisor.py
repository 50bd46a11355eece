"""Advice from any mix of recordings and benchmark results."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from specview.sessions.analysis.advice.caveats import mismatch, mixed_drafters, notes_on
from specview.sessions.analysis.advice.curves import Curve, curve_of
from specview.sessions.analysis.advice.runs import Run, Setup, runs_of
from specview.sessions.errors import SpecviewError
from specview.sessions.session import Session

_STRONGEST_FIRST = ("fair", "indicative", "none")
_MISMATCHES_NAMED = 5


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
            drafters[run.setup, _drafter(run)].append(run)
    if not drafters:
        raise SpecviewError(
            "These files hold no run with a drafter and a known k, so there is no k to choose.",
            "Add a recording or a `vllm bench serve` result made with speculative decoding.",
        )
    every = [curve_of(group, baselines.get(setup, [])) for (setup, _), group in drafters.items()]
    strongest: dict[tuple[str, str], int] = {}
    for curve in sorted(every, key=_strength):
        strongest.setdefault(_pair(curve), _strength(curve))
    curves = _ranked([curve for curve in every if _strength(curve) == strongest[_pair(curve)]])
    outdone = [curve for curve in every if _strength(curve) > strongest[_pair(curve)]]
    warnings = [
        f"{file}: runs that were not timed as well as others of the same drafter are left out."
        for file in dict.fromkeys(run.file for curve in outdone for run in curve.runs)
    ]
    warnings += _mismatches(curves, baselines)
    warnings += [warning for curve in curves for warning in mixed_drafters(curve)]
    return Advice(curves, warnings)


def _drafter(run: Run) -> str:
    return repr((run.drafting.method, run.drafting.drafter, sorted(run.drafting.options.items())))


def _pair(curve: Curve) -> tuple[str, str]:
    return curve.setup.conditions.model, _drafter(curve.runs[0])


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
    return [mismatch(run, lead) for run in timed[:_MISMATCHES_NAMED]]


def _curve_json(curve: Curve) -> dict[str, Any]:
    model, workload, concurrency, _ = curve.setup.conditions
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
