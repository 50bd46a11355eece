"""Whether a sweep ran to its end, or was stopped before it had timed everything."""

from collections.abc import Hashable, Sequence

from specview.sessions.model.events import PlannedSetting
from specview.sessions.model.session import Launch, Session
from specview.sessions.speed.measurement import Measurement


def is_complete(session: Session, file: int, pooled: Sequence[Measurement]) -> bool:
    """Whether one file's sweep is finished. `pooled` are the measurements of all the files."""
    own = [measured for measured in pooled if _has_timing_from(file, measured)]
    plan = session.plan
    if plan is None:
        return _ran_to_its_end(session, file, own)
    return not plan.pending and all(_is_done(session, entry, own) for entry in plan.settings)


def _has_timing_from(file: int, measured: Measurement) -> bool:
    return any(timing.file == file for timing in measured.timings)


def _is_done(session: Session, entry: PlannedSetting, own: Sequence[Measurement]) -> bool:
    """Whether a planned setting has all its passes, or has failed."""
    assert session.plan
    for measured in own:
        same_work = entry.workload in ("", measured.conditions.workload)
        if same_work and measured.setting.as_planned == entry.setting:
            wanted = session.plan.repeats * max(session.plan.launches, entry.launches)
            return "died" in measured.unfit or measured.repeats >= wanted
    return entry.setting in session.failures


def _ran_to_its_end(session: Session, file: int, own: Sequence[Measurement]) -> bool:
    """A sweep without a plan was cut short if its last launch never ended, or timed too little."""
    launches = [
        launch
        for launch in session.launches.values()
        if launch.started.kind == "measure" and launch.started.engine != "bench"
    ]
    if not launches:
        return True
    last = launches[-1]
    if len(launches) == len(session.launches) and _did_not_conclude(session, last, own):
        return False
    if last.ended is None or last.ended.reason == "cancelled":
        return False
    if last.ended.reason != "stopped":
        return True
    timed: set[Hashable] = set()  # the launches that have a timing
    pass_counts = set()  # in a finished sweep, every setting has the same number of passes
    for measured in own:
        timed.update(timing.launch for timing in measured.timings)
        if "died" not in measured.unfit:
            repeats = {timing.repeat for timing in measured.timings if timing.file == file}
            pass_counts.add(len(repeats))
    return (file, last.started.launch) in timed and len(pass_counts) < 2


def _did_not_conclude(session: Session, last: Launch, own: Sequence[Measurement]) -> bool:
    """Whether a sweep without a plan shows that it was stopped between two launches.

    The release that records latencies but no plan ends a sweep with a conclusion, once a drafter
    and a baseline have run. The release before it records neither, so its files cannot tell.
    """
    conclusion = session.conclusion
    if conclusion and conclusion.t >= last.started.t:
        return any(
            " so far" in recommendation.headline for recommendation in conclusion.recommendations
        )
    usable = [measured for measured in own if measured.latency and measured.is_sound]
    has_baseline = any(measured.setting.is_baseline for measured in usable)
    has_rival = any(not measured.setting.is_baseline for measured in usable)
    return has_baseline and has_rival
