"""Advice from any mix of recordings and benchmark results."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from specview.sessions.acceptance.configuration import split_settings
from specview.sessions.advice.curves import SpeedupCurve, timed_curves, watched_curves
from specview.sessions.advice.notes import is_doubtful, mixed_drafters, notes_on
from specview.sessions.errors import SpecviewError
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.speed.decision import Decision, decisions
from specview.sessions.speed.measurement import Conditions, common_workload
from specview.sessions.speed.results import Contest, contests

_STRONGEST_FIRST = ("fair", "indicative", "none")
_MISMATCHES_NAMED = 5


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
    used, outdone = [], []
    for curve in all_curves:
        alike = [
            other for other in all_curves if _model_and_drafter(other) == _model_and_drafter(curve)
        ]
        if _evidence_rank(curve) == min(map(_evidence_rank, alike)):
            used.append(curve)
        else:
            outdone.append(curve)
    curves = _ranked(used, decided)
    warnings = [
        f"{file}: runs that were not timed as well as others of the same drafter are left out."
        for file in dict.fromkeys(run.file for curve in outdone for run in curve.counted)
    ]
    warnings += _mismatches(curves, timed, names)
    for curve in curves:
        warnings += mixed_drafters(curve)
    return Advice(curves, decided, warnings)


def _model_and_drafter(curve: SpeedupCurve) -> tuple[str, str]:
    return curve.setting.model, curve.drafter


def _evidence_rank(curve: SpeedupCurve) -> int:
    """0 for the best evidence."""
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
        evidence = (_evidence_rank(curve), not curve.has_baseline, -ks_in_group[group_of(curve)])
        load = (curve.setting.load.concurrency or 0, repr(group_of(curve)))
        # Variants and builds have their own baselines, so only their absolute speeds rank them.
        return *evidence, *load, curve.setting not in winners, -curve.best_speed, -fastest

    return sorted(curves, key=rank)


class _Origin(NamedTuple):
    """Where some runs come from, and the facts that others must share to compare with them."""

    file: str
    facts: dict[str, str]


def _origin(file: str, setting: Setting, conditions: Conditions, evidence: str) -> _Origin:
    load = setting.load
    facts = {
        "model": setting.as_planned.model,
        "concurrency": str(load.concurrency or ""),
        "request rate": str(load.request_rate or ""),
        "context": str(load.context or ""),
        "variant": setting.baseline.variant or "",
        "prompts" if conditions.engine == "bench" else "prompts or flags": conditions.workload,
        "sampling": conditions.sampling.label if conditions.sampling else "",
        "engine": conditions.engine,
        "GPU": ", ".join(dict.fromkeys(conditions.devices)),
        "timing": evidence,
    }
    return _Origin(file, facts | dict(conditions.build))


def _origin_of(curve: SpeedupCurve) -> _Origin:
    return _origin(curve.counted[0].file, curve.setting, curve.conditions, curve.evidence)


def _unused_baselines(timed: Sequence[Contest], names: Sequence[str]) -> Iterator[_Origin]:
    for contest in timed:
        used = {row.setting.baseline for row in contest.rows if not row.setting.is_baseline}
        for row in contest.rows:
            if row.measured and row.setting.is_baseline and row.setting not in used:
                file = names[row.measured.timings[0].file]
                yield _origin(file, row.setting, row.measured.conditions, "fair")


def _mismatches(
    curves: list[SpeedupCurve], timed: Sequence[Contest], names: Sequence[str]
) -> list[str]:
    """Warns of runs that have no partner, since they were likely meant to join the first curve."""
    lead = _origin_of(curves[0])
    alone = [curve for curve in curves[1:] if not curve.has_baseline and curve.evidence != "none"]
    strays = [*map(_origin_of, alone), *_unused_baselines(timed, names)]
    warnings = dict.fromkeys(
        _mismatch(stray, lead) for stray in strays if stray.facts != lead.facts
    )
    return list(warnings)[:_MISMATCHES_NAMED]


def _mismatch(stray: _Origin, lead: _Origin) -> str:
    files = " and ".join(dict.fromkeys((stray.file, lead.file)))
    _, differing = split_settings([stray.facts, lead.facts])
    differences = "; ".join(
        f"{name} ({its_value or 'not set'} against {lead_value or 'not set'})"
        for name, (its_value, lead_value) in differing.items()
        if its_value or lead_value
    )
    return f"Runs in {files} do not compare, and are kept apart: they differ in {differences}."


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
    setting = {key: value for key, value in curve.setting.as_json().items() if key != "k"}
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
