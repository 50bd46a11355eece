"""Advice from any mix of recordings and benchmark results."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from specview.sessions.advice.curves import SpeedupCurve
from specview.sessions.advice.doubts import mixed_drafters
from specview.sessions.advice.mismatches import mismatches
from specview.sessions.advice.notes import is_doubtful, notes_on
from specview.sessions.advice.timed import timed_curves
from specview.sessions.advice.watched import watched_curves
from specview.sessions.errors import SpecviewError
from specview.sessions.model.session import Session
from specview.sessions.speed.decision import Decision, decisions
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.measurement import common_workload
from specview.sessions.speed.results import contests

_STRONGEST_FIRST = ("fair", "indicative", "none")


@dataclass(frozen=True)
class Advice:
    curves: list[SpeedupCurve]  # those with the best evidence first, and of those the fastest
    decisions: list[Decision]
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        curves = [_curve_json(curve) for curve in self.curves]
        return {
            **curves[0],
            "decisions": [decision.as_json() for decision in self.decisions],
            "warnings": self.warnings,
            "curves": curves,
        }


def advise(files: Iterable[tuple[str, Session]]) -> Advice:
    """Advises on every drafter in the files, each given as its name and its session."""
    files = sorted(files, key=lambda file: file[0])
    names = [name for name, _ in files]
    sessions = [session for _, session in files]
    timed = contests(*sessions)
    decided = decisions(*sessions)
    all_curves: list[SpeedupCurve] = []
    for contest in timed:
        all_curves += timed_curves(contest, names)
    all_curves += watched_curves(files, decided)
    if not all_curves:
        raise SpecviewError(
            "These files hold no run with a drafter and a known k, so there is no k to choose.",
            "Add a recording or a `vllm bench serve` result made with speculative decoding.",
        )
    # Of each drafter's curves, only those with its best kind of evidence are used.
    by_drafter = grouped(all_curves, _model_and_drafter)
    used = []
    left_out: list[str] = []  # the files of the other curves
    for curve in all_curves:
        best_rank = min(map(_evidence_rank, by_drafter[_model_and_drafter(curve)]))
        if _evidence_rank(curve) == best_rank:
            used.append(curve)
        else:
            left_out += [run.file for run in curve.counted]
    curves = _ranked(used, decided)

    warnings = [
        f"{file}: runs that were not timed as well as others of the same drafter are left out."
        for file in dict.fromkeys(left_out)
    ]
    warnings += mismatches(curves, timed, names)
    for curve in curves:
        warnings += mixed_drafters(curve)
    return Advice(curves, decided, warnings)


def _model_and_drafter(curve: SpeedupCurve) -> tuple[str, str]:
    return curve.setting.model, curve.drafter


def _evidence_rank(curve: SpeedupCurve) -> int:
    """How weak the curve's evidence is, from 0 for the strongest."""
    return _STRONGEST_FIRST.index(curve.evidence)


def _ranked(curves: list[SpeedupCurve], decided: Sequence[Decision]) -> list[SpeedupCurve]:
    """Puts the loads with the most evidence first. At each, the winner leads, then the fastest."""

    def group_of(curve: SpeedupCurve) -> Hashable:
        setting, conditions = curve.setting, curve.conditions
        workload = common_workload(conditions.workload)
        return setting.model, workload, setting.load, conditions.sampling, curve.evidence

    # Two ks are enough to predict the others, so more do not rank a group higher.
    ks_in_group: dict[Hashable, int] = defaultdict(int)
    for curve in curves:
        group = group_of(curve)
        ks_in_group[group] = max(ks_in_group[group], min(len(curve.ks), 2))
    winners = {decision.chosen.with_k(None) for decision in decided if decision.chosen}

    def rank(curve: SpeedupCurve) -> tuple[object, ...]:
        candidates = [curve.best] if curve.best else curve.by_k
        fastest = max(prediction.speedup or 0 for prediction in candidates)
        return (
            _evidence_rank(curve),
            not curve.has_baseline,
            -ks_in_group[group_of(curve)],
            curve.setting.load.concurrency or 0,
            repr(group_of(curve)),  # keeps the curves of a group together
            curve.setting not in winners,
            -curve.best_speed,  # variants and builds have their own baselines, so speed ranks them
            -fastest,
        )

    return sorted(curves, key=rank)


def _curve_json(curve: SpeedupCurve) -> dict[str, Any]:
    intervals = {k: comparison.interval for k, comparison in curve.comparisons.items()}
    throughputs, answer_speeds = curve.throughputs, curve.answer_speeds
    rows = [
        {
            **prediction._asdict(),
            "interval": intervals.get(prediction.k),
            "throughput_speedup": throughputs.get(prediction.k),
            "answer_speedup": answer_speeds.get(prediction.k),
        }
        for prediction in curve.by_k
    ]
    setting = curve.setting.as_json()
    del setting["k"]
    return {
        "best_k": curve.best_k,
        "likely_k": curve.likely_k,
        "by_k": rows,
        "k_by_acceptance": curve.k_by_acceptance,
        "model": curve.setting.model or None,
        **setting,
        "workload": curve.conditions.workload or None,
        "timing": curve.evidence,
        "basis": curve.basis,
        "has_baseline": curve.has_baseline,
        "doubtful": is_doubtful(curve),
        "notes": list(notes_on(curve)),
    }
