"""Advice from any mix of recordings and benchmark results."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from specview.sessions.analysis.advice.curves import Curve, curve_of
from specview.sessions.analysis.advice.notes import is_doubtful, mixed_drafters, notes_on
from specview.sessions.analysis.advice.runs import Run, Setup, runs_of
from specview.sessions.analysis.configuration import split_settings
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
    runs = runs_of(sorted(files, key=lambda file: file[0]))
    baselines: dict[Setup, list[Run]] = defaultdict(list)
    drafters: dict[tuple[Setup, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.drafting.method == "none" and not run.tally.drafted:
            baselines[run.setup].append(run)
        elif run.drafting.method != "none" and run.drafting.k:
            drafters[run.setup, run.drafter].append(run)
    if not drafters:
        raise SpecviewError(
            "These files hold no run with a drafter and a known k, so there is no k to choose.",
            "Add a recording or a `vllm bench serve` result made with speculative decoding.",
        )
    every = [
        curve_of(group, baselines.get(setup.of_baseline, []))
        for (setup, _), group in drafters.items()
    ]
    strongest = {_pair(c): _strength(c) for c in sorted(every, key=_strength, reverse=True)}
    curves = _ranked([curve for curve in every if _strength(curve) == strongest[_pair(curve)]])
    outdone = [curve for curve in every if _strength(curve) > strongest[_pair(curve)]]
    warnings = [
        f"{file}: runs that were not timed as well as others of the same drafter are left out."
        for file in dict.fromkeys(run.file for curve in outdone for run in curve.runs)
    ]
    warnings += _mismatches(curves, baselines)
    warnings += [warning for curve in curves for warning in mixed_drafters(curve)]
    return Advice(curves, warnings)


def _pair(curve: Curve) -> tuple[str, str]:
    return curve.setup.conditions.model, curve.runs[0].drafter


def _strength(curve: Curve) -> int:
    return _STRONGEST_FIRST.index(curve.setup.evidence)


def _ranked(curves: list[Curve]) -> list[Curve]:
    """Setups by how much they show, then by load; at one load, the fastest drafter first."""
    depth: dict[Setup, int] = defaultdict(int)
    for curve in curves:
        depth[curve.setup] = max(depth[curve.setup], min(len(curve.ks), 2))

    def rank(curve: Curve) -> tuple[object, ...]:
        fastest = max(one.speedup or 0 for one in ([curve.best] if curve.best else curve.by_k))
        setup = curve.setup
        founded = (_strength(curve), not curve.has_baseline, -depth[setup])
        # Variants and builds have their own baselines, so only their absolute speeds rank them.
        load = setup.conditions._replace(
            variant=None, workload=setup.conditions.workload.split("+")[0]
        )
        return *founded, load.concurrency or 0, repr(load), -curve.best_speed, -fastest

    return sorted(curves, key=rank)


def _mismatches(curves: list[Curve], baselines: dict[Setup, list[Run]]) -> list[str]:
    """A setup with its own baseline is a study of its own. Any other was meant for the first."""
    lead = curves[0].runs[0]
    setups = {curve.setup.of_baseline: curve.runs[0] for curve in curves}
    strays = [run for setup, run in setups.items() if setup not in baselines]
    strays += [runs[0] for setup, runs in baselines.items() if setup not in setups]
    timed = [
        run
        for run in strays
        if run.setup.of_baseline != lead.setup.of_baseline and run.setup.evidence != "none"
    ]
    return [_mismatch(run, lead) for run in timed[:_MISMATCHES_NAMED]]


def _mismatch(run: Run, other: Run) -> str:
    files = " and ".join(dict.fromkeys((run.file, other.file)))
    _, differing = split_settings([run.setup.facts, other.setup.facts])
    found = [
        f"{name} ({ours or 'not set'} against {theirs or 'not set'})"
        for name, (ours, theirs) in differing.items()
        if ours or theirs
    ]
    differences = "; ".join(found) or "their sampling settings or number of GPUs"
    return f"Runs in {files} do not compare, and are kept apart: they differ in {differences}."


def _curve_json(curve: Curve) -> dict[str, Any]:
    conditions = curve.setup.conditions
    intervals = {k: found.interval for k, found in curve.comparisons.items()}
    rows = [
        {
            **found._asdict(),
            "interval": intervals.get(found.k),
            "throughput_speedup": curve.throughputs.get(found.k),
            "answer_speedup": curve.answer_speeds.get(found.k),
        }
        for found in curve.by_k
    ]
    return {
        "best_k": curve.best_k,
        "by_k": rows,
        "k_by_acceptance": curve.k_by_acceptance,
        "model": conditions.model or None,
        "method": curve.drafting.method,
        "drafter": curve.drafting.drafter,
        "concurrency": conditions.concurrency,
        "request_rate": conditions.request_rate,
        "context": conditions.context,
        "variant": conditions.variant,
        "workload": conditions.workload or None,
        "timing": curve.setup.evidence,
        "basis": curve.basis,
        "has_baseline": curve.has_baseline,
        "doubtful": is_doubtful(curve),
        "notes": list(notes_on(curve)),
    }
