"""What a sweep found: a row for each setting, the winners, and how to deploy them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from specview.engine.methods import SCHEDULE
from specview.engine.sweep.outputs import OutputSummary, summarise_outputs
from specview.engine.sweep.plan import SweepPlan, families, with_k
from specview.engine.sweep.state import Failures, SweepState
from specview.sessions.analysis.crossings import Crossing, crossings
from specview.sessions.analysis.latency import Latency, Limit, Miss
from specview.sessions.analysis.speedup import Comparison, Measured, compare, winner_of
from specview.sessions.errors import SpecviewError
from specview.sessions.session import Session
from specview.sessions.settings import Drafting, LoadLevel, Setting

_FAIR_SHARE = 0.95  # of the requests that its rivals answered: refusing is no way to win


@dataclass(frozen=True)
class Row:
    setting: Setting
    measured: Measured | None = None
    comparison: Comparison | None = None
    failure: SpecviewError | None = None
    predicted: float | None = None  # what the advisor expected of its pick
    outputs: OutputSummary | None = None
    latency: Latency | None = None
    slo: Sequence[Limit] = ()

    @property
    def drafting(self) -> Drafting:
        """For a running server, as far as it tells."""
        return self.measured.drafting if self.measured else self.setting.drafting

    @property
    def speed(self) -> float:
        """At a request rate it is that of one answer: the inverse of the time per token."""
        return self.measured.tokens_per_second if self.measured else 0.0

    @cached_property
    def misses(self) -> list[Miss]:
        return self.latency.misses(self.slo) if self.latency else []

    @property
    def meets_slo(self) -> bool | None:
        return not self.misses if self.slo and self.latency else None

    @property
    def fell_behind(self) -> bool:
        return bool(self.latency and self.latency.fell_behind)

    @property
    def answered_share(self) -> float:
        return self.latency.answered_share if self.latency else 1.0


@dataclass(frozen=True, eq=False)
class Winner:
    """At one load. It is a baseline where no drafter is faster beyond noise."""

    row: Row
    ties: tuple[Row, ...]  # within noise of it
    challenger: Row | None  # the fastest other that is no baseline, even if it misses the SLO
    command: str | None  # None for a server that already runs

    @property
    def drafting(self) -> Drafting:
        return self.row.drafting

    @property
    def speculate(self) -> bool:
        return bool(self.drafting.k)


@dataclass(frozen=True)
class Schedule:
    drafting: Drafting
    ranges: tuple[tuple[int, int, int], ...]  # first batch size, last batch size, k
    command: str
    objection: str  # why this model must not get one; empty where it may


@dataclass(frozen=True)
class Outcome:
    plan: SweepPlan
    rows: tuple[Row, ...]
    complete: bool
    failures: int
    skipped: tuple[Setting, ...] = ()  # by --fast, as hopeless

    def at(self, load: LoadLevel) -> list[Row]:
        return [row for row in self.rows if row.setting.load == load]

    def ranked(self, load: LoadLevel) -> list[Row]:
        return sorted(self.at(load), key=lambda row: (bool(row.failure), -row.speed))

    @property
    def comparisons(self) -> list[Comparison]:
        return [row.comparison for row in self.rows if row.comparison]

    @cached_property
    def winners(self) -> list[Winner]:
        return [winner for load in self.plan.loads if (winner := self._winner(load))]

    @cached_property
    def busiest_within_slo(self) -> list[Winner]:
        """For each context, the winner at the load that gave the most tokens a second."""
        most: dict[int | None, tuple[float, Winner]] = {}
        for winner in self.winners if self.plan.slo else ():
            latency, context = winner.row.latency, winner.row.setting.load.context
            rate = (latency.throughput or 0) if latency and not latency.fell_behind else 0
            if rate > most.get(context, (0, None))[0]:
                most[context] = rate, winner
        return [winner for _, winner in most.values()]

    @cached_property
    def nearest_misses(self) -> list[Row]:
        """One for each load at which no setting meets the SLO."""
        won = {winner.row.setting.load for winner in self.winners}
        return [
            min(missing, key=lambda row: row.misses[0].factor)
            for load in self.plan.loads
            if load not in won and (missing := [row for row in self._rivals(load) if row.misses])
        ]

    @cached_property
    def crossings(self) -> list[tuple[Setting, Crossing]]:
        """Each with a setting of its drafter."""
        found = {row.setting: row.comparison for row in self.rows if row.comparison}
        return [
            (family[0], crossing)
            for family in families(list(found))
            for crossing in crossings([found[setting] for setting in family])
        ]

    @cached_property
    def schedule(self) -> Schedule | None:
        """For the drafter that is fastest over all the concurrencies, if its best k varies."""
        plan = self.plan
        if plan.servers or plan.slo or len(plan.contexts) > 1:
            return None
        drafters: dict[Setting, dict[int, list[Comparison]]] = {}
        for row in self.rows:
            if row.comparison and not row.failure and (size := row.setting.load.concurrency):
                sizes = drafters.setdefault(row.setting.family, {})
                sizes.setdefault(size, []).append(row.comparison)
        if not drafters:
            return None
        family = max(drafters, key=lambda one: (len(drafters[one]), _gain(drafters[one])))
        return _schedule(plan, family, drafters[family])

    def _rivals(self, load: LoadLevel) -> list[Row]:
        """The fastest first. An engine that died half-way is nothing to deploy."""
        rows = [row for row in self.ranked(load) if row.measured and not row.failure]
        if not any(row.comparison for row in rows) and len(self.plan.servers) != 1:
            return []
        fair = _FAIR_SHARE * max((row.answered_share for row in rows), default=1)
        rows = [row for row in rows if row.comparison or row.setting.is_baseline]
        return [row for row in rows if row.answered_share >= fair]

    def _winner(self, load: LoadLevel) -> Winner | None:
        rivals = self._rivals(load)
        fit = [row for row in rivals if row.meets_slo or not self.plan.slo]
        # A smaller batch makes each answer faster, while the others wait for room.
        fit = [row for row in fit if not row.fell_behind] or fit
        settings = {row.setting for row in fit}

        def earns_its_place(row: Row) -> bool:
            if row.comparison and row.setting.baseline in settings:
                return winner_of([row.comparison]) is not None
            return True

        best = next(filter(earns_its_place, fit), None)
        if best is None or best.measured is None:
            return None
        ties = tuple(
            other
            for other in fit
            if other is not best and other.measured
            if other.setting.baseline != best.setting
            and compare(best.measured, other.measured).verdict == "within_noise"
        )
        challenger = next((row for row in rivals if row.comparison and row is not best), None)
        return Winner(best, ties, challenger, self.plan.deploy_command(best.setting))


def conclude(plan: SweepPlan, session: Session, failures: Failures) -> Outcome:
    state, rows = SweepState(plan, session, failures), []
    ordered = [one for family in families(state.settings) for one in family]
    for setting in sorted(ordered, key=lambda one: plan.loads.index(one.load)):
        measured, baseline = state.measured(setting), state.measured(setting.baseline)
        row = Row(setting, None, None, failures.get(setting), state.picks.get(setting))
        if measured:
            if not plan.servers:  # as it was asked for: the recording's copy has its secrets hidden
                measured = replace(measured, drafting=setting.drafting)
            baseline = None if setting.is_baseline else baseline
            row = replace(
                row,
                measured=measured,
                comparison=compare(measured, baseline) if baseline else None,
                outputs=summarise_outputs(session, state.segments(setting)),
                latency=Latency.of(session, measured),
                slo=plan.slo,
            )
        rows.append(row)
    return Outcome(plan, tuple(rows), not state.jobs, len(failures), tuple(state.skipped))


def _gain(sizes: dict[int, list[Comparison]]) -> float:
    """In absolute speed, since each variant has a baseline of its own."""
    best = ((winner_of(rivals), rivals[0].baseline) for rivals in sizes.values())
    return sum(math.log((one.measured if one else plain).tokens_per_second) for one, plain in best)


def _schedule(
    plan: SweepPlan, family: Setting, sizes: dict[int, list[Comparison]]
) -> Schedule | None:
    ranges: list[tuple[int, int, int]] = []
    for size in sorted(sizes):
        k = (best.drafting.k or 0) if (best := winner_of(sizes[size])) else 0
        first = ranges[-1][1] + 1 if ranges else 1
        if ranges and ranges[-1][2] == k:
            first = ranges.pop()[0]
        ranges.append((first, size, k))
    if len(ranges) < 2:
        return None
    drafting = with_k(family.drafting, max(k for _, _, k in ranges))
    keys = {**drafting.options, SCHEDULE: [list(entry) for entry in ranges]}
    scheduled = msgspec.structs.replace(
        family, drafting=msgspec.structs.replace(drafting, options=keys)
    )
    objection = plan.backend.against_schedule(plan.options_for(family.with_k(drafting.k)))
    command = "" if objection else plan.deploy_command(scheduled) or ""
    return Schedule(drafting, tuple(ranges), command, objection)
