"""A sweep's whole result, from its recording alone: each setting's row, and the decisions."""

from dataclasses import dataclass, replace
from functools import cached_property

from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import LoadLevel
from specview.sessions.speed.crossings import Crossing, crossings
from specview.sessions.speed.decision import Decision, decide
from specview.sessions.speed.difference import Comparison
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.latency import Limit
from specview.sessions.speed.measurement import slo_of
from specview.sessions.speed.names import SettingNames
from specview.sessions.speed.outputs import summarise_outputs
from specview.sessions.speed.results import Contest, SettingResult, contests, ranked, rows_of
from specview.sessions.speed.schedule import ScheduleResult, schedule_result
from specview.sessions.text.shell import shell_command

_SOCKET_FLAG = "--uds"  # with which a sweep reaches its launch


@dataclass(frozen=True, eq=False)
class SweepOutcome:
    """A sweep's contests, and what is concluded from them."""

    contests: tuple[Contest, ...]
    slo: tuple[Limit, ...] = ()
    plan_limits: tuple[str, ...] = ()  # sentences on where the plan falls short of real serving
    schedule: ScheduleResult | None = None

    @cached_property
    def decisions(self) -> list[Decision]:
        return [decide(contest) for contest in self.contests]

    @cached_property
    def rows(self) -> list[SettingResult]:
        return rows_of(self.contests)

    @cached_property
    def names(self) -> SettingNames:
        return SettingNames(row.setting for row in self.rows)

    @cached_property
    def loads(self) -> list[LoadLevel]:
        return list(dict.fromkeys(row.setting.load for row in self.rows))

    @cached_property
    def servers(self) -> list[str]:
        """The names of the running servers, if it measured any. The first is the baseline."""
        names = []
        for row in self.rows:
            if row.setting.against:
                names += [row.setting.against, row.setting.variant]
        return [name for name in dict.fromkeys(names) if name]

    @property
    def complete(self) -> bool:
        return all(contest.complete for contest in self.contests)

    @property
    def knows_current(self) -> bool:
        """Whether the sweep was told what runs today, and answers whether to switch from that."""
        return any(decision.against_current for decision in self.decisions)

    @property
    def failures(self) -> int:
        return sum(row.failure is not None for row in self.rows)

    @property
    def comparisons(self) -> list[Comparison]:
        return [row.comparison for row in self.rows if row.comparison]

    @property
    def has_result(self) -> bool:
        """Whether anything that still ran at its end was compared, or a lone server measured."""
        compared = any(row.comparison and not row.failure for row in self.rows)
        return compared or bool(self.winners or self.nearest_misses)

    def at(self, load: LoadLevel) -> list[SettingResult]:
        return [row for row in self.rows if row.setting.load == load]

    def ranked(self, load: LoadLevel) -> list[SettingResult]:
        return ranked(self.at(load))

    @cached_property
    def winners(self) -> list[SettingResult]:
        """The row to deploy at each load that has one. It may be a baseline."""
        rows = (decision.row_of(decision.chosen) for decision in self.decisions)
        return [row for row in rows if row]

    @cached_property
    def to_deploy(self) -> list[SettingResult]:
        """The winners or, against what runs today, the settings to switch to."""
        if not self.knows_current:
            return self.winners
        switches = []
        for decision in self.decisions:
            against = decision.against_current
            if against and against.answer == "switch" and against.best:
                switches.append(against.best)
        return switches

    @cached_property
    def busiest_within_slo(self) -> list[SettingResult]:
        """The winner with the highest throughput within the SLO, at each context length."""
        steady = [row for row in self.winners if row.meets_slo and not row.fell_behind]
        by_context = grouped(steady, lambda row: row.setting.load.context)
        return [max(rows, key=_throughput) for rows in by_context.values()]

    @cached_property
    def nearest_misses(self) -> list[SettingResult]:
        """The closest setting at each load at which no setting meets the SLO."""
        nearest = []
        for contest in self.contests:
            sound = [row for row in contest.rows if row.is_sound]
            if sound and all(row.misses for row in sound):
                nearest.append(min(sound, key=lambda row: row.misses[0].factor))
        return nearest

    @cached_property
    def crossings(self) -> list[Crossing]:
        return list(crossings(self.contests))


def outcome_of(session: Session) -> SweepOutcome:
    """The session's outcome. It has no rows without a sweep or benchmark results."""
    segments = grouped(
        session.segments.values(), lambda segment: session.setting_of(segment).as_planned
    )
    completed = []
    for contest in contests(session):
        rows = (_completed(session, row, segments.get(row.setting, [])) for row in contest.rows)
        completed.append(replace(contest, rows=tuple(rows)))
    plan = session.plan
    if plan:  # whatever has been measured so far, the loads keep the plan's order
        loads = dict.fromkeys(entry.setting.load for entry in plan.settings)
        order = {load: place for place, load in enumerate(loads)}
        completed.sort(key=lambda contest: order.get(contest.load, -1))
    limits = plan.limits if plan else ()
    schedule = schedule_result(session, completed)
    return SweepOutcome(tuple(completed), slo_of(session), limits, schedule)


def _completed(session: Session, row: SettingResult, segments: list[Segment]) -> SettingResult:
    """Adds the output check and the command to deploy to a row."""
    if row.measured is None:
        return row
    timed = row.measured.segments
    # The output check may be in a segment of its own, which has no trials.
    own = {segment.id for segment in segments if segment.id in timed or not segment.trials}
    command = row.command or _launch_command(session, session.segments[timed[-1]])
    return replace(row, outputs=summarise_outputs(session, own), command=command)


def _launch_command(session: Session, segment: Segment) -> str:
    """The command to deploy, for a recording without a plan. The built-in engine has none."""
    launch = session.launch_of(segment)
    if launch is None or "serve" not in launch.started.command:
        return ""
    command = launch.started.command
    words = command[command.index("serve") :]
    while _SOCKET_FLAG in words:
        index = words.index(_SOCKET_FLAG)
        words = words[:index] + words[index + 2 :]  # without the flag and its value
    return shell_command(launch.started.env, ["vllm", *words])


def _throughput(row: SettingResult) -> float:
    if row.latency is None:
        return 0.0
    return row.latency.throughput or 0.0
