"""Warns of runs that seem meant to be compared, but that differ in something that forbids it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specview.sessions.acceptance.configuration import split_settings
from specview.sessions.advice.curves import SpeedupCurve
from specview.sessions.model.settings import Setting
from specview.sessions.speed.measurement import Conditions
from specview.sessions.speed.results import Contest

_MISMATCHES_NAMED = 5


class _Origin(NamedTuple):
    """Where some runs come from, and the facts that others must share to compare with them."""

    file: str
    facts: dict[str, str]


def _origin(file: str, setting: Setting, conditions: Conditions, evidence: str) -> _Origin:
    load = setting.load
    # The name of a sweep's workload also covers the flags that the user gave.
    workload_title = "prompts" if conditions.engine == "bench" else "prompts or flags"
    facts = {
        "model": setting.as_planned.model,
        "concurrency": str(load.concurrency or ""),
        "request rate": str(load.request_rate or ""),
        "context": str(load.context or ""),
        "variant": setting.baseline.variant or "",
        workload_title: conditions.workload,
        "sampling": conditions.sampling.label if conditions.sampling else "",
        "engine": conditions.engine,
        "GPU": ", ".join(dict.fromkeys(conditions.devices)),
        "timing": evidence,
    }
    return _Origin(file, facts | dict(conditions.build))


def _origin_of(curve: SpeedupCurve) -> _Origin:
    return _origin(curve.counted[0].file, curve.setting, curve.conditions, curve.evidence)


def _unused_baselines(timed: Sequence[Contest], names: Sequence[str]) -> Iterator[_Origin]:
    """The baselines that no drafter was compared with."""
    for contest in timed:
        used = {row.setting.baseline for row in contest.rows if not row.setting.is_baseline}
        for row in contest.rows:
            if row.measured and row.setting.is_baseline and row.setting not in used:
                file = names[row.measured.timings[0].file]
                yield _origin(file, row.setting, row.measured.conditions, "fair")


def mismatches(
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
