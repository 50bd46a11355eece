"""Pools the trials of recordings into a measurement for each setting, and groups the rivals.

Only Trial events are read, so the cost does not depend on the number of rounds.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from specview.sessions.model.bench_stats import WorkloadNames
from specview.sessions.model.events import Trial
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Setting
from specview.sessions.speed.fairness import reviewed, with_artifice_marked
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.latency import Latency
from specview.sessions.speed.measurement import (
    SHORTEST_TRIAL,
    Basis,
    Conditions,
    Measurement,
    Timing,
    common_workload,
    conditions_of,
    is_drafted_baseline,
    slo_of,
)
from specview.sessions.speed.unfit import Unfit


def measurements(*sessions: Session) -> list[Measurement]:
    """A measurement for each timed setting, with rivals next to each other.

    A baseline that drafted is left out, and so is a schedule of k.
    """
    return list(chain.from_iterable(rival_groups(*sessions)))


def schedule_measurements(session: Session) -> list[Measurement]:
    """The measurements of a schedule of k that is on trial. They compete in no load's decision."""
    return [measured for measured in _pooled([session]) if measured.setting.is_schedule]


def rival_groups(*sessions: Session) -> list[list[Measurement]]:
    """Groups the measurements that one decision chooses among: of one model, load and workload."""
    pooled = [measured for measured in _pooled(sessions) if not measured.setting.is_schedule]
    files_with_variants = {
        measured.timings[0].file for measured in pooled if measured.setting.variant
    }

    def contest_key(measured: Measurement) -> Hashable:
        setting = measured.setting.as_planned
        workload = common_workload(measured.conditions.workload)
        conditions = measured.conditions._replace(workload=workload)
        if measured.timings[0].file in files_with_variants and not setting.against:
            conditions = _without_flags(conditions)  # the flags of variants differ on purpose
        return setting.model, setting.load, setting.against, conditions

    groups = grouped(pooled, contest_key).values()
    return [reviewed(with_artifice_marked(rivals)) for rivals in groups]


def _pooled(sessions: Sequence[Session]) -> Iterator[Measurement]:
    """Yields a measurement for each setting and conditions, from the trials of all the files."""
    workloads = WorkloadNames()
    groups: dict[tuple[Setting, Conditions], tuple[Setting, list[Timing]]] = {}
    for file, session in enumerate(sessions):
        for segment in session.timed_segments:
            if not segment.trials or is_drafted_baseline(session, segment):
                continue
            setting = session.setting_of(segment)
            conditions = conditions_of(session, segment)
            if setting.against:  # running servers differ on purpose, and compare within one file
                scope = (("sweep of running servers", f"file {file + 1}"),)
                conditions = conditions._replace(devices=(), build=scope)
            elif len(sessions) == 1:  # a sweep's workload covers the flags that the user gave
                conditions = _without_flags(conditions)
            for timing in _timings(segment, file, conditions.engine):
                workload = timing.trial.workload
                if timing.trial.served and len(sessions) > 1:
                    # Each file named its workloads without knowing the others, so name them anew.
                    workload = workloads.name(timing.trial.served)
                key = setting.as_planned, conditions._replace(workload=workload)
                _, timings = groups.setdefault(key, (setting, []))
                timings.append(timing)
    for (_, conditions), (setting, timings) in groups.items():
        if measured := _measurement(sessions[timings[-1].file], setting, conditions, timings):
            yield measured


def _without_flags(conditions: Conditions) -> Conditions:
    """Keeps only the versions of the build, and drops its flags and variables."""
    versions = [(name, value) for name, value in conditions.build if name.endswith(" version")]
    return conditions._replace(build=tuple(versions))


def _timings(segment: Segment, file: int, engine: str) -> Iterator[Timing]:
    launch = None if engine in ("bench", "") else (file, segment.started.launch)
    # A part of a pass that comes again under the same number belongs to a further pass.
    times_seen: Counter[Hashable] = Counter()
    for trial in segment.trials:
        part = trial.workload, trial.repeat, trial.category
        times_seen[part] += 1
        repeat = (file, segment.id, trial.repeat, times_seen[part])
        yield Timing(trial, launch, repeat, file)


def _measurement(
    session: Session, setting: Setting, conditions: Conditions, timings: list[Timing]
) -> Measurement | None:
    """Makes one setting's measurement, or None if none of its trials has a speed.

    `session` is the last file that timed the setting.
    """
    whole = _of_whole_passes(timings)
    undisturbed = _of_undisturbed_passes(whole)
    usable = undisturbed or whole
    timed = tuple(timing for timing in usable if _has_speed(timing.trial))
    if not timed:
        return None
    basis = _basis_of(setting, timed[0].trial)
    latency = _latency_of(setting, usable)  # a trial with no speed may still have refusals
    measured = Measurement(setting, conditions, timed, basis, latency=latency, slo=slo_of(session))

    unfit: list[Unfit] = []
    if _has_failed(session, setting, timings[-1].trial):
        unfit.append("died")
    if not undisturbed:
        unfit.append("suspended")
    if measured.tally.drafted and not measured.tally.accepted and not setting.is_baseline:
        unfit.append("accepted_nothing")
    if measured.misses:
        unfit.append("missed_slo")
    if latency and latency.fell_behind:
        unfit.append("behind")
    return replace(measured, unfit=tuple(unfit))


def _of_whole_passes(timings: list[Timing]) -> list[Timing]:
    """Leaves out passes that lack some categories, as in a cut or damaged recording."""
    sizes = Counter(timing.repeat for timing in timings)
    whole_size = max(sizes.values())
    return [timing for timing in timings if sizes[timing.repeat] == whole_size]


def _of_undisturbed_passes(timings: list[Timing]) -> list[Timing]:
    disturbed = {timing.repeat for timing in timings if timing.trial.disturbed}
    return [timing for timing in timings if timing.repeat not in disturbed]


def _basis_of(setting: Setting, trial: Trial) -> Basis:
    if trial.served:
        return "throughput"
    if setting.load.request_rate:
        return "time per token"
    return "decode speed"


def _latency_of(setting: Setting, timings: list[Timing]) -> Latency | None:
    trials = [timing.trial.waits for timing in timings if timing.trial.waits]
    if not any(trial.answers for trial in trials):
        return None
    return Latency(trials, open_loop=setting.load.request_rate is not None)


def _has_speed(trial: Trial) -> bool:
    return bool(trial.tokens) and trial.seconds >= SHORTEST_TRIAL


def _has_failed(session: Session, setting: Setting, last: Trial) -> bool:
    """Whether the setting failed after its last trial."""
    if failure := session.failures.get(setting.as_planned):
        return failure.t >= last.t
    if session.failures:  # the sweep names the settings at fault, and this is not among them
        return False
    launch = session.launch_of(session.segments[last.segment])
    return bool(launch and launch.ended and launch.ended.reason in ("failed", "died"))
