"""Lines up what was planned, measured and failed: a result for each setting, by contest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from specview.sessions.model.events import PlannedSetting, SettingFailed
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.settings import Drafting, Setting
from specview.sessions.speed.difference import Comparison, compare
from specview.sessions.speed.latency import Latency, SloMiss
from specview.sessions.speed.measurement import Measurement, common_workload
from specview.sessions.speed.outputs import OutputSummary
from specview.sessions.speed.pooling import rival_groups
from specview.sessions.speed.unfit import Unfit


@dataclass(frozen=True, eq=False)
class SettingResult:
    setting: Setting  # as planned: a running server by its name alone
    measured: Measurement | None = None
    comparison: Comparison | None = None  # with its own baseline
    failure: SettingFailed | None = None
    predicted: float | None = None  # what the advisor expected of its pick
    command: str = ""  # deploys it; empty for a server that already runs
    outputs: OutputSummary | None = None
    looks: int = 1  # its first launch, and each further one that a close decision asked for
    largest_graph: int | None = None  # in tokens, where its launch logged it

    @property
    def drafting(self) -> Drafting:
        """For a running server, its drafting as far as it tells."""
        return self.measured.drafting if self.measured else self.setting.drafting

    @property
    def speed(self) -> float:
        return self.measured.speed if self.measured else 0.0

    @property
    def unfit(self) -> tuple[Unfit, ...]:
        if self.measured:
            return self.measured.unfit
        return ("died",) if self.failure else ()

    @property
    def latency(self) -> Latency | None:
        return self.measured.latency if self.measured else None

    @property
    def misses(self) -> list[SloMiss]:
        return self.measured.misses if self.measured else []

    @property
    def meets_slo(self) -> bool | None:
        if self.measured and self.measured.slo and self.latency:
            return not self.misses
        return None


@dataclass(frozen=True)
class Contest:
    """The settings that compete at one load, on the same prompts."""

    rows: tuple[SettingResult, ...]
    complete: bool  # False if its sweep was stopped early
    current: Setting | None = None  # what the user runs today, at no load

    @property
    def rivals(self) -> int:
        return max(sum(not row.setting.is_baseline for row in self.rows), 1)

    @property
    def looks(self) -> int:
        return max(row.looks for row in self.rows)


def contests(*sessions: Session) -> list[Contest]:
    planned = [entry for session in sessions if session.plan for entry in session.plan.settings]
    tables = []  # for each contest, its measurements by setting
    for group in rival_groups(*sessions):
        rivals = _without_redefined_variants(group, planned)
        if rivals:
            tables.append({measured.setting.as_planned: measured for measured in rivals})
    complete = all(_is_complete(session, file, tables) for file, session in enumerate(sessions))
    failures: dict[Setting, SettingFailed] = {}
    for session in sessions:
        failures.update(session.failures)
    rows = []  # for each contest, its results by setting
    for table in tables:
        rows.append(
            {setting: _measured_row(measured, sessions) for setting, measured in table.items()}
        )
    workloads = [_workload_of(table.values()) for table in tables]
    for entry in planned:
        setting, workload = entry.setting, common_workload(entry.workload)
        place = _place_of(setting, workload, rows, workloads)
        row = rows[place].get(setting) or SettingResult(setting, failure=failures.get(setting))
        rows[place][setting] = replace(
            row, predicted=entry.predicted, command=entry.command, looks=max(entry.launches, 1)
        )
    for session in sessions:
        if session.plan is None:
            _add_failed_starts(session, rows)
    currents = (session.plan.current for session in sessions if session.plan)
    current = next(filter(None, currents), None)
    return [
        _compared(Contest(_in_order(table.values(), planned), complete, current)) for table in rows
    ]


def comparisons(*sessions: Session) -> list[Comparison]:
    """A comparison for each measured setting that has a baseline under the same conditions."""
    rows = (row for contest in contests(*sessions) for row in contest.rows)
    return [row.comparison for row in rows if row.comparison]


def _without_redefined_variants(
    rivals: list[Measurement], planned: Sequence[PlannedSetting]
) -> list[Measurement]:
    """Leaves out a variant that has kept its name, but changed its meaning since."""
    variants = {(entry.setting.variant, common_workload(entry.workload)) for entry in planned}
    workloads = {entry.workload for entry in planned}
    unchanged = []
    for rival in rivals:
        workload = rival.conditions.workload
        name_is_planned = (rival.setting.variant, common_workload(workload)) in variants
        if workload in workloads or not name_is_planned:
            unchanged.append(rival)
    return unchanged


def _workload_of(rivals: Iterable[Measurement]) -> str:
    return common_workload(next(iter(rivals)).conditions.workload)


def _place_of(
    setting: Setting, workload: str, rows: list[dict[Setting, SettingResult]], workloads: list[str]
) -> int:
    """The number of a planned setting's contest, which is added if nothing of it was measured."""
    for place in reversed(range(len(rows))):
        other = next(iter(rows[place]))
        same_load = (other.model, other.load) == (setting.model, setting.load)
        if same_load and workload in ("", workloads[place]):
            return place
    rows.append({})
    workloads.append(workload)
    return len(rows) - 1


def _measured_row(measured: Measurement, sessions: Sequence[Session]) -> SettingResult:
    setting, last = measured.setting.as_planned, measured.timings[-1]
    session, failure = sessions[last.file], None
    launch = session.launch_of(session.segments[last.trial.segment])
    if "died" in measured.unfit:
        failure = session.failures.get(setting) or _failure_of(session, launch, setting)
    graph = launch.ready.largest_graph if launch and launch.ready else None
    return SettingResult(setting, measured, failure=failure, largest_graph=graph)


def _failure_of(session: Session, launch: Launch | None, setting: Setting) -> SettingFailed:
    """For a recording that has only the engine's own notices: the last before the next launch."""
    began = launch.started.t if launch else 0.0
    later = (other.started.t for other in session.launches.values() if other.started.t > began)
    until = min(later, default=session.t)
    for notice in reversed(session.notices[:]):
        if notice.level == "error" and began <= notice.t <= until:
            return SettingFailed(notice.t, setting, notice.message, notice.next_step, notice.detail)
    return SettingFailed(until, setting, "The engine stopped without saying why.")


def _add_failed_starts(session: Session, rows: list[dict[Setting, SettingResult]]) -> None:
    """Without a plan, only its launch tells of a setting that was never timed."""
    for launch in session.launches.values():
        started, ended = launch.started, launch.ended
        if started.kind != "measure" or not ended or ended.reason not in ("failed", "died"):
            continue
        for table in rows:
            first = next(iter(table))
            timed = any(setting.drafting == started.drafting for setting in table)
            if first.model == started.model and not timed:
                setting = Setting(started.model, started.drafting, first.load)
                failure = _failure_of(session, launch, setting)
                table[setting] = SettingResult(setting, failure=failure)


def _is_complete(session: Session, file: int, tables: list[dict[Setting, Measurement]]) -> bool:
    own = []  # the measurements to which this file adds a timing
    for table in tables:
        for measured in table.values():
            if any(timing.file == file for timing in measured.timings):
                own.append(measured)
    if plan := session.plan:
        return not plan.pending and all(_is_done(session, entry, own) for entry in plan.settings)
    return _ran_to_its_end(session, file, own)


def _is_done(session: Session, entry: PlannedSetting, own: Sequence[Measurement]) -> bool:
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
    timed = {timing.launch for measured in own for timing in measured.timings}
    pass_counts = set()  # in a finished sweep, every setting has the same number of passes
    for measured in own:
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
        return any(" so far" in told.headline for told in conclusion.recommendations)
    usable = [measured for measured in own if measured.latency and measured.is_sound]
    has_baseline = any(measured.setting.is_baseline for measured in usable)
    has_rival = any(not measured.setting.is_baseline for measured in usable)
    return has_baseline and has_rival


def _in_order(
    rows: Iterable[SettingResult], planned: Sequence[PlannedSetting]
) -> tuple[SettingResult, ...]:
    """Each drafter's settings stand together by k, and the drafters in the plan's order."""
    rows = list(rows)
    settings = [entry.setting for entry in planned] + [row.setting for row in rows]
    families = list(dict.fromkeys(setting.family for setting in settings))
    rows.sort(key=lambda row: (families.index(row.setting.family), row.setting.k or 0))
    return tuple(rows)


def _compared(contest: Contest) -> Contest:
    """Gives each row its comparison, unless that would be a speed-up that cannot be true."""
    baselines = {row.setting: row.measured for row in contest.rows if row.setting.is_baseline}
    rows = []
    for row in contest.rows:
        measured, baseline = row.measured, baselines.get(row.setting.baseline)
        if measured and baseline and measured is not baseline:
            comparison = replace(
                compare(measured, baseline, looks=contest.looks), rivals=contest.rivals
            )
            spoiled = {"suspended", "paced"}.intersection(measured.unfit + baseline.unfit)
            if not spoiled and comparison.is_impossible:
                row = replace(row, measured=measured.marked("impossible"))
            elif not spoiled:
                row = replace(row, comparison=comparison)
        rows.append(row)
    return replace(contest, rows=tuple(rows))
