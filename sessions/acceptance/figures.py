"""A segment's or a setting's figures, derived once. The interfaces only lay them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import msgspec

from specview.sessions.acceptance import intervals
from specview.sessions.acceptance.catalogue import PublishedLengths, published
from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.model.caching import weak_lru_cache
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import RequestRate, Sampling
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.text.figures import number, percent, span, speed

# fair: timed as deployed. indicative: under the probe. observed: under others' traffic.
SpeedKind = Literal["fair", "indicative", "observed"]
Interval = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Figures:
    """The figures of a segment or a setting.

    Rates are fractions, intervals are at 95%, and what is not known is None.
    """

    segment: int
    launch: int
    replica: str | None
    model: str | None
    method: str | None
    drafter: str | None
    k: int | None
    sampling: Sampling | None
    concurrency: int | None
    request_rate: RequestRate | None
    context: int | None
    variant: str | None
    rounds: int | None  # those that had a draft
    drafted: int | None
    accepted: int | None
    mean_accepted_length: float | None
    mean_accepted_length_interval: Interval | None
    acceptance_rate: float | None
    accepted_per_position: Sequence[int] | None
    per_position: Sequence[float] | None
    per_position_intervals: Sequence[Interval | None] | None
    conditional: Sequence[float | None] | None
    conditional_intervals: Sequence[Interval | None] | None
    tokens_per_round: float | None
    tokens_per_second: float | None
    speed_kind: SpeedKind | None
    draft_seconds: float | None
    verify_seconds: float | None
    amd_study: PublishedLengths | None

    label: str  # this and what follows is only for drawing, and not in the JSON
    all_rounds: int  # with or without a draft; 0 where only totals are known
    reached_per_position: Sequence[int] | None
    round_times: str  # such as "2.1 ms to draft, 9.0 ms to verify"
    caveat: str  # why the intervals may be too narrow, if they may
    length_estimate: Estimate | None
    position_estimates: list[Estimate | None]
    conditional_estimates: list[Estimate | None]

    def as_json(self) -> dict[str, Any]:
        """A segment of `specview report --json`."""
        names = takewhile(lambda name: name != "label", (field.name for field in fields(self)))
        encoded = msgspec.json.encode({name: getattr(self, name) for name in names})
        return msgspec.json.decode(encoded, type=dict[str, Any])


class FigureColumn(NamedTuple):
    """How one figure is named and written in a table."""

    label: str
    value: Callable[[Figures], str]
    note: Callable[[Figures], str] = lambda _: ""  # follows the value, in a quieter colour

    def cell(self, figures: Figures) -> str:
        return f"{self.value(figures)} {self.note(figures)}".rstrip()


def _length_interval(figures: Figures) -> str:
    interval = figures.mean_accepted_length_interval
    return f"({span(interval)})" if interval else ""


ROUNDS = FigureColumn("rounds", lambda f: number(f.rounds))
LENGTH = FigureColumn(
    "accepted length", lambda f: number(f.mean_accepted_length, 2), _length_interval
)
RATE = FigureColumn("accepted", lambda f: percent(f.acceptance_rate, 1))
PER_ROUND = FigureColumn("tok/round", lambda f: number(f.tokens_per_round, 2))
SPEED = FigureColumn("tokens/s", lambda f: speed(f.tokens_per_second), lambda f: f.speed_kind or "")
COLUMNS = (ROUNDS, LENGTH, RATE, PER_ROUND, SPEED)


def figures_of(session: Session, segment: Segment) -> Figures:
    """The segment's figures. They are cached until it changes, so any widget may ask."""
    launch = session.launch_of(segment)
    model = segment.started.model or (launch.started.model if launch else "")
    launched = launch.started.kind if launch else "inspect"
    kind: SpeedKind = "observed" if launched == "observe" else "indicative"
    if segment.trials and session.segments[segment.trials[-1].segment].for_timing:
        kind = "fair"
    return _derive(segment, segment.revision, model, kind)


def setting_figures(session: Session, traffic: SettingTraffic) -> Figures:
    """The figures of a setting's whole traffic, under the setting's name."""
    return replace(figures_of(session, traffic.whole), label=traffic.label)


def figures_by_sampling(session: Session, traffic: SettingTraffic) -> list[Figures]:
    """The figures of each sampling of a setting, named after both, with the largest first."""
    return [
        replace(figures_of(session, part.whole), label=part.label_with_sampling)
        for part in traffic.split_by_sampling().values()
    ]


@weak_lru_cache(maxsize=16)
def _derive(segment: Segment, _revision: int, model: str, kind: SpeedKind) -> Figures:
    tally = segment.tally
    started = segment.started
    tokens_per_second = segment.tokens_per_second
    drafting = segment.drafting
    # Rounds that were only estimated from a stream say nothing of acceptance.
    only_estimated = segment.stream_speed.tokens and not (segment.all_rounds or tally.drafted)
    counted = not only_estimated and not tally.rates
    length = intervals.accepted_length(segment)
    positions, conditional = intervals.per_position(segment), intervals.conditional(segment)
    return Figures(
        segment=segment.id,
        launch=started.launch,
        replica=started.replica,
        model=model or None,
        method=drafting.method,
        drafter=drafting.drafter,
        k=drafting.k,
        sampling=started.sampling,
        concurrency=started.concurrency,
        request_rate=started.request_rate,
        context=started.context,
        variant=started.variant,
        rounds=tally.rounds if tally.rounds_known and counted else None,
        drafted=tally.drafted if counted else None,
        accepted=tally.accepted if counted else None,
        mean_accepted_length=tally.mean_accepted_length,
        mean_accepted_length_interval=(length.low, length.high) if length else None,
        acceptance_rate=tally.acceptance_rate,
        accepted_per_position=tuple(tally.accepted_at) if tally.positions_known else None,
        per_position=tally.per_position,
        per_position_intervals=_bounds(positions),
        conditional=tally.conditional,
        conditional_intervals=_bounds(conditional),
        tokens_per_round=segment.tokens_per_round,
        tokens_per_second=tokens_per_second,
        speed_kind=None if tokens_per_second is None else kind,
        draft_seconds=segment.draft_seconds or None,
        verify_seconds=segment.verify_seconds or None,
        amd_study=published(model, drafting.method, drafting.drafter, drafting.k),
        label=segment.label,
        all_rounds=segment.tokens_and_rounds[1],
        reached_per_position=tuple(tally.reached_at) if tally.reached_known else None,
        round_times=_round_times(segment),
        caveat=intervals.caveat(segment) if tally.rounds else "",
        length_estimate=length,
        position_estimates=positions,
        conditional_estimates=conditional,
    )


def _round_times(segment: Segment) -> str:
    parts = {"to draft": segment.draft_seconds, "to verify": segment.verify_seconds}
    return ", ".join(
        f"{1000 * seconds / segment.all_rounds:,.1f} ms {part}"
        for part, seconds in parts.items()
        if seconds
    )


def _bounds(estimates: Sequence[Estimate | None]) -> list[Interval | None] | None:
    if not estimates:
        return None
    return [(estimate.low, estimate.high) if estimate else None for estimate in estimates]
