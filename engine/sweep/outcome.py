"""What a sweep found: a row for each setting, the winners, and how to deploy them."""

import math
from dataclasses import dataclass, replace

import msgspec

from specview.engine.methods import SCHEDULE
from specview.engine.sweep.outputs import OutputSummary, summarise_outputs
from specview.engine.sweep.plan import Setting, SweepPlan, families, with_k
from specview.engine.sweep.state import Failures, SweepState
from specview.sessions.analysis.speedup import Comparison, Measured, compare, winner_of
from specview.sessions.errors import SpecviewError
from specview.sessions.session import Session
from specview.sessions.settings import NO_DRAFTER, Drafting


@dataclass(frozen=True)
class Row:
    setting: Setting
    measured: Measured | None = None
    comparison: Comparison | None = None
    failure: SpecviewError | None = None
    predicted: float | None = None  # what the advisor expected of its pick
    outputs: OutputSummary | None = None


@dataclass(frozen=True)
class Winner:
    """At one concurrency."""

    best: Comparison  # the winner, or else the setting that came closest
    speculate: bool
    ties: tuple[Drafting, ...]  # within noise of it
    command: str

    @property
    def drafting(self) -> Drafting:
        return self.best.drafting if self.speculate else NO_DRAFTER


@dataclass(frozen=True)
class Schedule:
    drafting: Drafting
    ranges: tuple[tuple[int, int, int], ...]  # first batch size, last batch size, k
    command: str


@dataclass(frozen=True)
class Outcome:
    plan: SweepPlan
    rows: tuple[Row, ...]
    winners: tuple[Winner, ...]
    schedule: Schedule | None
    complete: bool
    failures: int

    def at(self, concurrency: int) -> list[Row]:
        return [row for row in self.rows if row.setting.concurrency == concurrency]

    @property
    def comparisons(self) -> list[Comparison]:
        return [row.comparison for row in self.rows if row.comparison]


def conclude(plan: SweepPlan, session: Session, failures: Failures) -> Outcome:
    state, rows = SweepState(plan, session, failures), []
    ordered = [one for family in families([s.drafting for s in state.settings]) for one in family]
    for setting in sorted(state.settings, key=lambda s: (s.concurrency, ordered.index(s.drafting))):
        measured, baseline = state.measured(setting), state.measured(setting.baseline)
        comparison = None
        if measured and baseline and not setting.is_baseline:
            # As it was asked for: the recording's copy has its secrets hidden.
            comparison = compare(replace(measured, drafting=setting.drafting), baseline)
        failure, predicted = failures.get(setting), state.picks.get(setting)
        outputs = summarise_outputs(session, state.segments(setting))
        rows.append(Row(setting, measured, comparison, failure, predicted, outputs))
    # An engine that died half-way is nothing to deploy, however fast it was.
    sound = [row.comparison for row in rows if row.comparison and not row.failure]
    winners = [
        _winner(plan, rivals)
        for concurrency in sorted(plan.concurrencies)
        if (rivals := [one for one in sound if one.concurrency == concurrency])
    ]
    schedule = _schedule(plan, sound)
    return Outcome(plan, tuple(rows), tuple(winners), schedule, not state.jobs, len(failures))


def _winner(plan: SweepPlan, rivals: list[Comparison]) -> Winner:
    best = winner_of(rivals)
    if best is None:
        closest = max(rivals, key=lambda one: one.speedup)
        return Winner(closest, False, (), _command(plan, NO_DRAFTER))
    ties = tuple(
        other.drafting
        for other in rivals
        if other is not best and compare(best.measured, other.measured).verdict == "within_noise"
    )
    return Winner(best, True, ties, _command(plan, best.drafting))


def _schedule(plan: SweepPlan, measured: list[Comparison]) -> Schedule | None:
    """For the method that gains most over all the concurrencies, if its best k varies."""
    options = []
    for family in families([one.drafting for one in measured]):
        rivals = [one for one in measured if one.drafting in family]
        best = {
            concurrency: winner_of(here)
            for concurrency in sorted(plan.concurrencies)
            if (here := [one for one in rivals if one.concurrency == concurrency])
        }
        options.append((math.prod(one.speedup for one in best.values() if one), family[0], best))
    if not options:
        return None
    _, drafting, best = max(options, key=lambda option: option[0])
    ranges: list[tuple[int, int, int]] = []
    for concurrency, one in best.items():
        k = (one.drafting.k or 0) if one else 0
        first = ranges[-1][1] + 1 if ranges else 1
        if ranges and ranges[-1][2] == k:
            first = ranges.pop()[0]
        ranges.append((first, concurrency, k))
    if len(ranges) < 2:
        return None
    drafting = with_k(drafting, max(k for _, _, k in ranges))
    keys = {**drafting.options, SCHEDULE: [list(entry) for entry in ranges]}
    scheduled = msgspec.structs.replace(drafting, options=keys)
    return Schedule(drafting, tuple(ranges), _command(plan, scheduled))


def _command(plan: SweepPlan, drafting: Drafting) -> str:
    return plan.backend.deploy_command(replace(plan.options, kind="measure", drafting=drafting))
