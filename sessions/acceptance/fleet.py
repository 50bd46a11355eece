"""Each replica against the rest, so that a bad one stands out and noise does not."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.tally import Speed, Tally
from specview.sessions.text import figures

FEWEST_ROUNDS = 50
_RECENT_ROUNDS = 2000
_RECENT_WINDOWS = (3, 60)  # at least, at most
# Counters do not tell answers apart, and the rounds of one answer are much alike.
_ROUNDS_PER_TRIAL = 10
_DEVIATIONS = 4.0  # high, since many replicas are tested every second
_SMALLEST_LOSS = 0.2  # of the rest's acceptance: less than that follows from the prompts alone
_CLEARLY_ABOVE = 0.1  # in acceptance rate
_FEWEST_FOR_A_SPREAD = 5
_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class ReplicaStanding:
    """One replica's acceptance, and how it compares with that of the others."""

    replica: str
    segment: Segment | None  # its setting's whole traffic; None if it was never read
    tally: Tally
    speed: float | None = None
    trouble: str = ""  # why it cannot be read now
    rest: float | None = None  # the median of the same model's other replicas
    gap: float | None = None  # its own rate less that
    first_position: bool = False  # no other has its k, so `rest` and `gap` are of that position
    low: bool = False

    @property
    def rate(self) -> float | None:
        return self.tally.acceptance_rate

    @property
    def verdict(self) -> str:
        if self.trouble:
            return self.trouble.removeprefix(self.replica).strip(" .")
        if self.low:
            return "below the rest"
        if self.tally.rates:
            return "no counts"
        if self.tally.rounds < FEWEST_ROUNDS:
            return "too few rounds" if self.tally.rounds else "no traffic"
        if self.gap is None:
            return "no peer"
        return "in line" if self.gap < _CLEARLY_ABOVE else "above the rest"

    @property
    def explanation(self) -> str:
        own = (self.rest or 0) + (self.gap or 0)
        what = "first draft tokens" if self.first_position else "draft tokens"
        return (
            f"{self.replica} accepts {figures.percent(max(own, 0))} of its {what}, "
            f"against {figures.percent(self.rest)} on the other replicas."
        )


def standings(session: Session, recent: bool = False) -> list[ReplicaStanding]:
    """Ranks each replica and model under its present k. Those that need a look come first.

    `recent` takes only the last few seconds of traffic, or up to a minute where it is light.
    """
    troubles = _read_errors(session)
    rows = []
    for replica, segment in _present_segments(session).items():
        if recent:
            tally, speed = _recent(segment)
        else:
            tally, speed = segment.tally, segment.tokens_per_second
        trouble = troubles.get(replica) or troubles.get(replica.partition(" ")[0], "")
        rows.append(ReplicaStanding(replica, segment, tally, speed, trouble))
    judged = {row.replica: row for row in _compared_with_peers(rows)}
    rows = [judged.get(row.replica, row) for row in rows]
    were_read = set()
    for row in rows:
        were_read |= {row.replica, row.replica.partition(" ")[0]}
    for replica, trouble in troubles.items():
        if replica not in were_read:
            rows.append(ReplicaStanding(replica, None, Tally(), trouble=trouble))
    return sorted(
        rows, key=lambda row: (not row.low, not row.trouble, row.gap is None, row.gap or 0)
    )


def headline(rows: list[ReplicaStanding]) -> str:
    low = sum(row.low for row in rows)
    troubled = sum(bool(row.trouble) for row in rows)
    parts = [figures.plural(len(rows), "replica")]
    if low or any(row.gap is not None for row in rows):
        parts.append(f"{low or 'none'} below the rest")
    if troubled:
        parts.append(f"{troubled} not being read")
    return " · ".join(parts)


def _read_errors(session: Session) -> dict[str, str]:
    """Why each replica that cannot be read now cannot, by its newest notice."""
    newest = {notice.replica: notice for notice in session.notices if notice.replica}
    return {name: notice.message for name, notice in newest.items() if notice.level != "info"}


def _present_segments(session: Session) -> dict[str, Segment]:
    def last_used(segment: Segment) -> float:
        windows = segment.windows(1)
        return windows[-1].end if windows else segment.started.t

    in_order = sorted((traffic.whole for traffic in session.traffic), key=last_used)
    return {segment.started.replica: segment for segment in in_order if segment.started.replica}


def _recent(segment: Segment) -> tuple[Tally, float | None]:
    fewest, most = _RECENT_WINDOWS
    tally, speed = Tally(), Speed()
    for used, window in enumerate(reversed(segment.windows(most))):
        if used >= fewest and tally.rounds >= _RECENT_ROUNDS:
            break
        tally.add(window.tally)
        if window.tally.drafted or window.tally.rates:  # the others time our own answers again
            speed.add(window.speed.tokens, window.speed.seconds)
    return tally, speed.per_second


def _compared_with_peers(rows: list[ReplicaStanding]) -> list[ReplicaStanding]:
    """Compares replicas of the same model and k, since the acceptance rate falls with k.

    A replica that is alone at its k is compared by its first position.
    """
    models: dict[object, dict[int | None, list[ReplicaStanding]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for row in rows:
        if row.segment and row.tally.rounds >= FEWEST_ROUNDS and row.rate is not None:
            models[row.segment.started.model][row.segment.drafting.k].append(row)
    judged = []
    for by_k in models.values():
        alone = {group[0].replica for group in by_k.values() if len(group) == 1}
        for group in by_k.values():
            judged += _compare(group, [row.rate or 0.0 for row in group])
        if alone:
            group = [row for row in chain.from_iterable(by_k.values()) if row.tally.accepted_at]
            firsts = _compare(group, [row.tally.accepted_at[0] / row.tally.rounds for row in group])
            judged += [replace(row, first_position=True) for row in firsts if row.replica in alone]
    return judged


def _compare(group: list[ReplicaStanding], rates: list[float]) -> list[ReplicaStanding]:
    """Sets each rate against the median of the others, so that bad ones hide no other."""
    if len(group) < 2:
        return []
    ordered, middle = sorted(rates), median(rates)
    spread = _MAD_TO_DEVIATION * median(abs(rate - middle) for rate in rates)
    all_rounds = sum(row.tally.rounds for row in group)
    judged = []
    for row, rate in zip(group, rates, strict=True):
        others = ordered[:]
        others.remove(rate)
        rest = median(others)
        mean = min((rate + rest) / 2, 1.0)
        variance = mean * (1 - mean) * _ROUNDS_PER_TRIAL
        noise = math.sqrt(variance / row.tally.rounds + variance / (all_rounds - row.tally.rounds))
        if len(group) >= _FEWEST_FOR_A_SPREAD:
            noise = max(noise, spread)
        low = rest - rate > max(_DEVIATIONS * noise, _SMALLEST_LOSS * rest)
        judged.append(replace(row, rest=rest, gap=rate - rest, low=low))
    return judged
