"""Pools the trials of recordings into a measurement for each setting, and groups the rivals.

Only Trial events are read, so the cost does not depend on the number of rounds.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from specview.sessions.model.bench_stats import WorkloadNames
from specview.sessions.model.events import Trial, TrialLatency
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.speed.fairness import reviewed, with_artifice_marked
from specview.sessions.speed.latency import Latency
from specview.sessions.speed.measurement import (
    SHORTEST_TRIAL,
    Basis,
    Conditions,
    Measurement,
    Timing,
    common_workload,
    conditions_of,
    grouped,
    is_drafted_baseline,
    slo_of,
)
from specview.sessions.speed.unfit import Unfit


def measurements(*sessions: Session) -> list[Measurement]:
    """Every timed setting, with baselines unless they drafted. Rivals stand together."""
    return [measured for rivals in rival_groups(*sessions) for measured in rivals]


def schedule_measurements(session: Session) -> list[Measurement]:
    """The timings of a schedule of k that is on trial. They are among no load's rivals."""
    return [measured for measured in _pooled([session]) if measured.setting.is_schedule]


def rival_groups(*sessions: Session) -> list[list[Measurement]]:
    """The measurements that one decision chooses among: of one model, load and workload."""
    pooled = [measured for measured in _pooled(sessions) if not measured.setting.is_schedule]
    files_with_variants = {
        measured.timings[0].file for measured in pooled if measured.setting.variant
    }

    def contest(measured: Measurement) -> Hashable:
        setting, conditions = measured.setting.as_planned, measured.conditions
        conditions = conditions._replace(workload=common_workload(conditions.workload))
        if measured.timings[0].file in files_with_variants and not setting.against:
            conditions = _without_flags(conditions)  # those of variants differ on purpose
        return setting.model, setting.load, setting.against, conditions

    return [reviewed(with_artifice_marked(rivals)) for rivals in grouped(pooled, contest).values()]


def _pooled(sessions: Sequence[Session]) -> Iterator[Measurement]:
    workloads = WorkloadNames()
    groups: dict[tuple[Setting, Conditions], tuple[Setting, list[Timing]]] = {}
    for file, session in enumerate(sessions):
        for segment in session.timed_segments:
            if not segment.trials or is_drafted_baseline(session, segment):
                continue
            setting, conditions = session.setting_of(segment), conditions_of(session, segment)
            if setting.against:  # running servers differ on purpose, and compare in one sweep
                scope = (("sweep of running servers", f"file {file + 1}"),)
                conditions = conditions._replace(devices=(), build=scope)
            elif len(sessions) == 1:  # a sweep's workload covers the flags that the user gave
                conditions = _without_flags(conditions)
            for timing in _timings(segment, file, conditions.engine):
                served, workload = timing.trial.served, timing.trial.workload
                if served and len(sessions) > 1:  # each file has named its workloads alone
                    workload = workloads.name(served)
                key = setting.as_planned, conditions._replace(workload=workload)
                _, timings = groups.setdefault(key, (setting, []))
                timings.append(timing)
    for (_, conditions), (setting, timings) in groups.items():
        if measured := _measurement(sessions[timings[-1].file], setting, conditions, timings):
            yield measured


def _without_flags(conditions: Conditions) -> Conditions:
    versions = [(name, value) for name, value in conditions.build if name.endswith(" version")]
    return conditions._replace(build=tuple(versions))


def _timings(segment: Segment, file: int, engine: str) -> Iterator[Timing]:
    launch = None if engine in ("bench", "") else (file, segment.started.launch)
    seen: Counter[Hashable] = Counter()
    for trial in segment.trials:
        part = trial.workload, trial.repeat, trial.category
        seen[part] += 1
        yield Timing(trial, launch, (file, segment.id, trial.repeat, seen[part]), file)


def _measurement(
    session: Session, setting: Setting, conditions: Conditions, timings: list[Timing]
) -> Measurement | None:
    """`session` is the last file that timed the setting."""
    # A cut or damaged recording can hold a pass that lacks some categories, and so is unfair.
    sizes = Counter(timing.repeat for timing in timings)
    whole = max(sizes.values())
    passes = [timing for timing in timings if sizes[timing.repeat] == whole]
    disturbed = {timing.repeat for timing in passes if timing.trial.disturbed}
    undisturbed = [timing for timing in passes if timing.repeat not in disturbed]
    passes = undisturbed or passes
    timed = [timing for timing in passes if _has_speed(timing.trial)]
    if not timed:
        return None
    basis: Basis = "decode speed"
    if timed[0].trial.served:
        basis = "throughput"
    elif setting.load.request_rate:
        basis = "time per token"
    # A trial with no speed may still have a latency, or refusals.
    waits: list[TrialLatency] = [timing.trial.waits for timing in passes if timing.trial.waits]
    latency = None
    if any(trial.answers for trial in waits):
        latency = Latency(waits, open_loop=setting.load.request_rate is not None)
    measured = Measurement(setting, conditions, tuple(timed), basis, (), latency, slo_of(session))
    tally = measured.tally
    reasons: dict[Unfit, object] = {
        "died": _has_failed(session, setting, timings[-1].trial),
        "suspended": not undisturbed,
        "accepted_nothing": tally.drafted and not tally.accepted and not setting.is_baseline,
        "missed_slo": measured.misses,
        "behind": latency and latency.fell_behind,
    }
    return replace(measured, unfit=tuple(reason for reason, holds in reasons.items() if holds))


def _has_speed(trial: Trial) -> bool:
    return bool(trial.tokens) and trial.seconds >= SHORTEST_TRIAL


def _has_failed(session: Session, setting: Setting, last: Trial) -> bool:
    if failure := session.failures.get(setting.as_planned):
        return failure.t >= last.t
    if session.failures:  # the sweep has said which of a launch's settings was at fault
        return False
    launch = session.launch_of(session.segments[last.segment])
    return bool(launch and launch.ended and launch.ended.reason in ("failed", "died"))
