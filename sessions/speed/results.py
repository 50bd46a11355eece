"""Lines up what was planned, measured and failed: a result for each setting, by contest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from specview.sessions.model.events import PlannedSetting, SettingFailed
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.settings import Drafting, LoadLevel, Setting
from specview.sessions.speed.completeness import is_complete
from specview.sessions.speed.difference import Comparison, compare
from specview.sessions.speed.latency import Latency, SloMiss
from specview.sessions.speed.measurement import Measurement, common_workload
from specview.sessions.speed.outputs import OutputSummary
from specview.sessions.speed.pooling import rival_groups
from specview.sessions.speed.unfit import NO_SPEEDUP, Unfit


@dataclass(frozen=True, eq=False)
class SettingResult:
    """One row of a contest: a setting, and whatever is known of it so far."""

    setting: Setting  # as planned: a running server by its name alone
    measured: Measurement | None = None
    comparison: Comparison | None = None  # with its own baseline
    failure: SettingFailed | None = None
    predicted: float | None = None  # the speed-up that the advisor expected, if it picked this k
    command: str = ""  # deploys it; empty for a server that already runs
    outputs: OutputSummary | None = None
    looks: int = 1  # times judged: once, and again whenever launches were added
    largest_graph: int | None = None  # in tokens, where its launch logged it

    @property
    def drafting(self) -> Drafting:
        """How it drafts. For a running server, only the measurement knows."""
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
    def is_sound(self) -> bool:
        """Whether it has a speed that can be believed, even if something else rules it out."""
        return self.measured is not None and self.measured.is_sound

    @property
    def sound_comparison(self) -> Comparison | None:
        """Its comparison, if the speeds of both sides can be believed. Only such a one is shown."""
        if self.comparison and self.comparison.is_sound:
            return self.comparison
        return None

    @property
    def is_deployable(self) -> bool:
        """Whether it may be chosen. One that fell behind may be, if the alternative did too."""
        is_ruled_out = "missed_slo" in self.unfit or "accepted_nothing" in self.unfit
        return self.is_sound and not is_ruled_out

    @property
    def fell_behind(self) -> bool:
        return "behind" in self.unfit

    @property
    def accepts_too_little(self) -> bool:
        return self.comparison is not None and self.comparison.accepts_too_little

    @property
    def has_output_fault(self) -> bool:
        return self.outputs is not None and self.outputs.has_fault

    @property
    def can_relaunch(self) -> bool:
        """Whether a sweep can start it again. It cannot start a running server or a benchmark."""
        if self.setting.against:
            return False
        return self.measured is None or self.measured.conditions.engine != "bench"

    @property
    def latency(self) -> Latency | None:
        return self.measured.latency if self.measured else None

    @property
    def largest_batch(self) -> int:
        """The most requests that it decoded at once, or 0 if that is not known."""
        return self.latency.largest_batch if self.latency else 0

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
        """The number of settings that compete with a baseline. It is at least 1."""
        count = sum(not row.setting.is_baseline for row in self.rows)
        return max(count, 1)

    @property
    def load(self) -> LoadLevel:
        return self.rows[0].setting.load

    @property
    def ranked(self) -> list[SettingResult]:
        return ranked(self.rows)

    @property
    def looks(self) -> int:
        return max(row.looks for row in self.rows)


class _DraftContest(NamedTuple):
    """A contest while its rows are being gathered."""

    workload: str
    rows: dict[Setting, SettingResult]

    @property
    def first_setting(self) -> Setting:
        """All its settings have the model and the load of this one."""
        return next(iter(self.rows))


def contests(*sessions: Session) -> list[Contest]:
    """A contest for each model, load and workload that the files planned or measured."""
    plans = [session.plan for session in sessions if session.plan]
    planned: list[PlannedSetting] = []
    for plan in plans:
        planned += plan.settings

    tables = _measured_tables(sessions, planned)
    measured = []
    for table in tables:
        measured += [row.measured for row in table.rows.values() if row.measured]
    complete = all(is_complete(session, file, measured) for file, session in enumerate(sessions))

    _add_planned(tables, planned, sessions)
    for session in sessions:
        if session.plan is None:
            _add_failed_starts(tables, session)

    current = next((plan.current for plan in plans if plan.current), None)
    return [
        _compared(Contest(_in_order(table.rows.values(), planned), complete, current))
        for table in tables
    ]


def comparisons(*sessions: Session) -> list[Comparison]:
    """A comparison for each measured setting that has a baseline under the same conditions."""
    return [row.comparison for row in rows_of(contests(*sessions)) if row.comparison]


def rows_of(contests: Iterable[Contest]) -> list[SettingResult]:
    rows: list[SettingResult] = []
    for contest in contests:
        rows += contest.rows
    return rows


def fastest_first(rows: Iterable[SettingResult]) -> list[SettingResult]:
    return sorted(rows, key=lambda row: -row.speed)


def ranked(rows: Iterable[SettingResult]) -> list[SettingResult]:
    """The rows in the order of a table: the fastest first, and the failed ones last."""
    return sorted(rows, key=lambda row: (bool(row.failure), -row.speed))


def _measured_tables(
    sessions: Sequence[Session], planned: Sequence[PlannedSetting]
) -> list[_DraftContest]:
    tables = []
    for group in rival_groups(*sessions):
        rivals = _without_redefined_variants(group, planned)
        if rivals:
            rows = [_measured_row(measured, sessions) for measured in rivals]
            workload = common_workload(rivals[0].conditions.workload)
            tables.append(_DraftContest(workload, {row.setting: row for row in rows}))
    return tables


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


def _add_planned(
    tables: list[_DraftContest], planned: Sequence[PlannedSetting], sessions: Sequence[Session]
) -> None:
    """Adds what the plans know to the measured rows, and a row for each setting with none."""
    failures: dict[Setting, SettingFailed] = {}
    for session in sessions:
        failures.update(session.failures)
    for entry in planned:
        setting = entry.setting
        table = _table_of(entry, tables)
        if table is None:  # nothing has been measured at its load
            table = _DraftContest(common_workload(entry.workload), {})
            tables.append(table)
        row = table.rows.get(setting)
        if row is None:
            row = SettingResult(setting, failure=failures.get(setting))
        table.rows[setting] = replace(
            row, predicted=entry.predicted, command=entry.command, looks=max(entry.looks, 1)
        )


def _table_of(entry: PlannedSetting, tables: list[_DraftContest]) -> _DraftContest | None:
    """The latest table with this setting's model, load and workload."""
    setting = entry.setting
    for table in reversed(tables):
        other = table.first_setting
        same_load = other.model == setting.model and other.load == setting.load
        if same_load and common_workload(entry.workload) in ("", table.workload):
            return table
    return None


def _measured_row(measured: Measurement, sessions: Sequence[Session]) -> SettingResult:
    setting = measured.setting.as_planned
    last = measured.timings[-1]
    session = sessions[last.file]
    launch = session.launch_of(session.segments[last.trial.segment])
    failure = None
    if "died" in measured.unfit:
        failure = session.failures.get(setting) or _failure_of(session, launch, setting)
    graph = launch.ready.largest_graph if launch and launch.ready else None
    return SettingResult(setting, measured, failure=failure, largest_graph=graph)


def _failure_of(session: Session, launch: Launch | None, setting: Setting) -> SettingFailed:
    """Makes a failure from the launch's last error notice, where the sweep recorded none."""
    began = launch.started.t if launch else 0.0
    later = (other.started.t for other in session.launches.values() if other.started.t > began)
    until = min(later, default=session.t)
    for notice in reversed(session.notices[:]):
        if notice.level == "error" and began <= notice.t <= until:
            return SettingFailed(notice.t, setting, notice.message, notice.next_step, notice.detail)
    return SettingFailed(until, setting, "The engine stopped without saying why.")


def _add_failed_starts(tables: list[_DraftContest], session: Session) -> None:
    """Adds a row for each launch that failed before it was timed, in a sweep without a plan."""
    for launch in session.launches.values():
        started, ended = launch.started, launch.ended
        if started.kind != "measure" or not ended or ended.reason not in ("failed", "died"):
            continue
        for table in tables:
            has_row = any(setting.drafting == started.drafting for setting in table.rows)
            if table.first_setting.model == started.model and not has_row:
                setting = Setting(started.model, started.drafting, table.first_setting.load)
                failure = _failure_of(session, launch, setting)
                table.rows[setting] = SettingResult(setting, failure=failure)


def _in_order(
    rows: Iterable[SettingResult], planned: Sequence[PlannedSetting]
) -> tuple[SettingResult, ...]:
    """Sorts the rows by drafter, in the plan's order, and then by k."""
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
        baseline = baselines.get(row.setting.baseline)
        if row.measured and baseline and _are_comparable(row.measured, baseline):
            comparison = compare(row.measured, baseline, looks=contest.looks)
            comparison = replace(comparison, rivals=contest.rivals)
            if comparison.is_impossible:
                row = replace(row, measured=row.measured.marked("impossible"))
            else:
                row = replace(row, comparison=comparison)
        rows.append(row)
    return replace(contest, rows=tuple(rows))


def _are_comparable(measured: Measurement, baseline: Measurement) -> bool:
    reasons = measured.unfit + baseline.unfit
    return measured is not baseline and NO_SPEEDUP.isdisjoint(reasons)
