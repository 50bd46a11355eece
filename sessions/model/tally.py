"""What rounds add up to: acceptance, by vLLM's definitions, and speed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from specview.sessions.model.events import AnswerTotals, Counts, Round, StatedRates, Trial
from specview.sessions.model.settings import MAX_K

_SPANS_KEPT = 128  # an answer's totals reach back some seconds, as does a preempted round
_ROUNDING_SECONDS = 1e-5  # times are recorded to the microsecond


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 1e-9 else None


def drafted_k(rounds: int, drafted: int, accepted_at: Sequence[int]) -> int | None:
    """The length of every draft, where the counts point to one. It can be below the launched k."""
    if not rounds:
        return None
    k, remainder = divmod(drafted, rounds)
    if remainder or not 0 < k <= MAX_K or any(accepted_at[k:]):
        return None
    return k


def _pooled(first: StatedRates, second: StatedRates) -> StatedRates:
    """The weighted mean of the figures that both state."""
    weight = first.weight + second.weight

    def mean(of_first: float, of_second: float) -> float:
        return of_first + (of_second - of_first) * second.weight / weight

    length = None
    if first.length and second.length:
        length = mean(first.length, second.length)
    acceptance = None
    if first.acceptance is not None and second.acceptance is not None:
        acceptance = mean(first.acceptance, second.acceptance)
    per_position: tuple[float, ...] = ()
    if len(first.per_position) == len(second.per_position):
        per_position = tuple(map(mean, first.per_position, second.per_position))
    return StatedRates(length, acceptance, per_position, weight)


@dataclass(slots=True)
class Tally:
    """Counts of drafted and accepted tokens, in all and by position in the draft."""

    rounds: int = 0  # those that had a draft
    drafted: int = 0
    accepted: int = 0
    accepted_at: list[int] = field(default_factory=list)
    # Rounds that verified the position and accepted the one before it.
    reached_at: list[int] = field(default_factory=list)
    # Counters and logs leave some of these out, and then the figures that need them are None.
    rounds_known: bool = True
    positions_known: bool = True
    reached_known: bool = True
    rates: StatedRates | None = None  # from a source with no counts at all

    @classmethod
    def of_counts(cls, counts: Counts | Trial) -> "Tally":
        if isinstance(counts, Counts) and counts.rates:
            return cls(
                rounds_known=False, positions_known=False, reached_known=False, rates=counts.rates
            )
        rounds, accepted_at = counts.rounds or 0, list(counts.accepted_at or ())
        idle = counts.drafted == 0
        rounds_known = idle or counts.rounds is not None
        positions_known = idle or (rounds_known and bool(accepted_at))
        every_draft_is_full = counts.drafted - counts.unverified == rounds * len(accepted_at)
        return cls(
            rounds=rounds,
            drafted=counts.drafted,
            accepted=counts.accepted,
            accepted_at=accepted_at,
            # If every draft is full, a position is reached whenever the one before is accepted.
            reached_at=[rounds, *accepted_at][: len(accepted_at)],
            rounds_known=rounds_known,
            positions_known=positions_known,
            reached_known=idle or (positions_known and every_draft_is_full),
        )

    @classmethod
    def of_totals(cls, totals: AnswerTotals) -> "Tally":
        by_position = list(totals.accepted_at), list(totals.reached_at)
        return cls(totals.rounds, totals.drafted, totals.accepted, *by_position)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.add(tally)
        return total

    def add_round(self, round_: Round) -> None:
        drafted, accepted = round_.drafted, round_.accepted
        if not (drafted or round_.empty_draft):
            return
        self.rounds += 1
        self.drafted += drafted
        self.accepted += accepted
        accepted_at, reached_at = self.accepted_at, self.reached_at
        if drafted > len(accepted_at):
            self.widen(drafted)
        for position in range(accepted):
            accepted_at[position] += 1
            reached_at[position] += 1
        if accepted < drafted - round_.unverified:
            reached_at[accepted] += 1

    def add(self, other: "Tally") -> None:
        self.rounds += other.rounds
        self.drafted += other.drafted
        self.accepted += other.accepted
        self.widen(len(other.accepted_at))
        for position, accepted in enumerate(other.accepted_at):
            self.accepted_at[position] += accepted
            self.reached_at[position] += other.reached_at[position]
        self.rounds_known &= other.rounds_known
        self.positions_known &= other.positions_known
        self.reached_known &= other.reached_known
        if other.rates:
            self.rates = _pooled(self.rates, other.rates) if self.rates else other.rates

    def widen(self, positions: int) -> None:
        """Makes the counts by position cover at least that many positions."""
        padding = [0] * (positions - len(self.accepted_at))
        self.accepted_at += padding
        self.reached_at += padding

    def copy(self) -> "Tally":
        return replace(self, accepted_at=self.accepted_at[:], reached_at=self.reached_at[:])

    @property
    def mean_accepted_length(self) -> float | None:
        if self.rates:
            return self.rates.length
        if not (self.rounds and self.rounds_known):
            return None
        return 1 + self.accepted / self.rounds

    @property
    def acceptance_rate(self) -> float | None:
        return self.rates.acceptance if self.rates else ratio(self.accepted, self.drafted)

    @property
    def per_position(self) -> list[float] | None:
        """For each position, the share of all rounds that accepted it."""
        if not self.positions_known:
            if self.rates and self.rates.per_position:
                return list(self.rates.per_position)
            return None
        if not self.rounds:
            return []
        return [count / self.rounds for count in self.accepted_at]

    @property
    def conditional(self) -> Sequence[float | None] | None:
        """For each position, the share that accepted it of the rounds that reached it."""
        if not self.reached_known:
            return None
        return list(map(ratio, self.accepted_at, self.reached_at)) if self.rounds else []


@dataclass(slots=True)
class Speed:
    """Tokens over decode time."""

    tokens: int = 0
    seconds: float = 0.0
    _spans: list[tuple[float, float]] = field(default_factory=list, compare=False, repr=False)

    def add(self, tokens: int, seconds: float) -> None:
        self.tokens += tokens
        self.seconds += seconds

    def add_span(self, tokens: int, start: float, end: float) -> float:
        """Counts time that concurrent requests share once. Returns the seconds that were new."""
        spans = self._spans
        covered = 0.0
        # This runs for every round, and min() and max() would double its cost.
        while spans and spans[-1][1] >= start - _ROUNDING_SECONDS:
            earlier_start, earlier_end = spans.pop()
            if earlier_end < start:  # a gap from rounding joins two spans, and is no new time
                covered += start - earlier_end
            covered += earlier_end - earlier_start
            if earlier_start < start:
                start = earlier_start
            if earlier_end > end:
                end = earlier_end
        spans.append((start, end))
        if len(spans) > _SPANS_KEPT:
            del spans[0]
        self.tokens += tokens
        new_seconds = end - start - covered
        if new_seconds <= 0:
            return 0.0
        self.seconds += new_seconds
        return new_seconds

    def copy(self) -> "Speed":
        return replace(self, _spans=self._spans[:])

    @property
    def per_second(self) -> float | None:
        return ratio(self.tokens, self.seconds)
