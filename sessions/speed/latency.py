"""What the requests of a setting's trials waited, and whether that meets an objective."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain
from statistics import median
from typing import NamedTuple

from specview.sessions.model.events import AnswerTiming, TrialLatency
from specview.sessions.model.tally import ratio

TITLES = {
    "ttft": "first token",
    "tpot": "per token",
    "gap": "inter-token",
    "end_to_end": "end to end",
}
METRICS = tuple(TITLES)
PERCENTILES = (50, 90, 99)
_OF_AN_ANSWER: dict[str, Callable[[AnswerTiming], float | None]] = {
    "ttft": lambda answer: answer.first_token,
    "tpot": lambda answer: ratio(answer.last_token - answer.first_token, answer.tokens - 1),
    "end_to_end": lambda answer: answer.last_token,
}
# A queue grows if the wait for a first token lengthens by this many seconds in each second,
_BACKLOG = 0.1
# and by this many in all. Less than that is only the step from an idle server to a busy one.
_LEAST_BACKLOG = 0.25


class Distribution:
    """The samples of one latency metric, given as a count for each value."""

    def __init__(self, counts: Counter[float]) -> None:
        self._values = sorted(value for value in counts if counts[value])
        self._ranks = list(accumulate(counts[value] for value in self._values))
        self.samples = self._ranks[-1] if self._ranks else 0

    def percentile(self, percent: float) -> float | None:
        """Interpolates between the two nearest samples, as `vllm bench serve` does."""
        if not self.samples:
            return None
        rank, share = divmod((self.samples - 1) * percent / 100, 1)
        low = self._value_at(rank)
        high = self._value_at(rank + 1)
        return low + (high - low) * share

    def _value_at(self, rank: float) -> float:
        return self._values[bisect_right(self._ranks, min(rank, self.samples - 1))]

    def too_few_for(self, percent: float) -> bool:
        """Whether no sample lies beyond this percentile, so that it is just the slowest seen."""
        return round(self.samples * (100 - percent), 6) < 100


class Limit(NamedTuple):
    """One term of a service level objective."""

    metric: str
    percent: float
    seconds: float

    @property
    def name(self) -> str:
        return f"{self.metric}.p{self.percent:g}"


class SloMiss(NamedTuple):
    """A limit that was exceeded, and the latency that was measured."""

    limit: Limit
    seconds: float

    @property
    def factor(self) -> float:
        return self.seconds / self.limit.seconds


@dataclass(frozen=True)
class Latency:
    """The latencies of all the trials of one setting."""

    trials: Sequence[TrialLatency]
    open_loop: bool  # requests arrived at a set rate, and did not wait for others to end

    @cached_property
    def answers(self) -> list[AnswerTiming]:
        return list(chain.from_iterable(trial.answers for trial in self.trials))

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        counts: dict[str, Counter[float]] = {metric: Counter() for metric in METRICS}
        for metric, figure in _OF_AN_ANSWER.items():
            values = map(figure, self.answers)
            counts[metric].update(value for value in values if value is not None)
        for trial in self.trials:
            counts["gap"].update(dict(trial.gaps))  # "gap" is the key of inter-token latency
        return {metric: Distribution(counts[metric]) for metric in METRICS}

    @cached_property
    def seconds(self) -> float:
        """The time under load.

        Idle time counts only at a request rate. Otherwise it was the client that paused.
        """
        measure = _until_the_end if self.open_loop else _busy_seconds
        return sum(measure(trial.answers) for trial in self.trials if trial.answers)

    @property
    def throughput(self) -> float | None:
        """Output tokens a second, with prefill included."""
        return ratio(sum(answer.tokens for answer in self.answers), self.seconds)

    @property
    def refused(self) -> list[int]:
        """The numbers of the prompts that were refused in any trial."""
        return sorted(set(chain.from_iterable(trial.refused for trial in self.trials)))

    @property
    def refusals(self) -> int:
        return sum(len(trial.refused) for trial in self.trials)

    @property
    def answered_share(self) -> float:
        return len(self.answers) / (len(self.answers) + self.refusals)

    @property
    def refusal(self) -> str:
        """The server's message for the first request that it refused."""
        return next((trial.refusal for trial in self.trials if trial.refusal), "")

    @property
    def kv_cache_tokens(self) -> int | None:
        return self.trials[-1].kv_cache_tokens

    @property
    def preemptions(self) -> int | None:
        counts = [trial.preemptions for trial in self.trials if trial.preemptions is not None]
        return sum(counts) if counts else None

    @cached_property
    def largest_batch(self) -> int:
        """The most answers that were between their first token and their last at one time."""
        return max((_most_decoding(trial.answers) for trial in self.trials), default=0)

    @property
    def late(self) -> float | None:
        """By how many seconds the client sent requests late, in the worst trial."""
        return max((trial.late for trial in self.trials if trial.late is not None), default=None)

    @cached_property
    def fell_behind(self) -> bool | None:
        """Whether the server's queue grew. It is None at a fixed concurrency, where none can."""
        return self._in_most_trials(_queue_grew) if self.open_loop else None

    @property
    def too_short(self) -> bool:
        """Whether arrivals ended before most answers had, so the load never became steady."""
        return self.open_loop and self._in_most_trials(_mostly_unfinished)

    def misses(self, slo: Iterable[Limit]) -> list[SloMiss]:
        """The limits that were exceeded, the worst first."""
        misses = []
        for limit in slo:
            seconds = self.distributions[limit.metric].percentile(limit.percent)
            if seconds is not None and seconds > limit.seconds:
                misses.append(SloMiss(limit, seconds))
        return sorted(misses, key=lambda miss: -miss.factor)

    def goodput(self, slo: Iterable[Limit]) -> float | None:
        """Requests a second that were each within every limit."""
        # Inter-token latency is recorded for a whole trial, and not for each request.
        limits = [limit for limit in slo if limit.metric != "gap"]
        if not limits:
            return None
        good = sum(_is_within(answer, limits) for answer in self.answers)
        return ratio(good, self.seconds)

    def _in_most_trials(self, holds: Callable[[Sequence[AnswerTiming]], bool]) -> bool:
        passes = [trial.answers for trial in self.trials if trial.answers]
        return sum(map(holds, passes)) > len(passes) / 2


def _until_the_end(answers: Sequence[AnswerTiming]) -> float:
    return max(answer.arrived + answer.last_token for answer in answers)


def _busy_seconds(answers: Sequence[AnswerTiming]) -> float:
    """The time during which at least one request was open."""
    spans = [(answer.arrived, answer.arrived + answer.last_token) for answer in answers]
    seconds = counted_until = 0.0
    for start, end in sorted(spans):
        seconds += max(end - max(start, counted_until), 0)
        counted_until = max(counted_until, end)
    return seconds


def _most_decoding(answers: Sequence[AnswerTiming]) -> int:
    changes = [(answer.arrived + answer.first_token, 1) for answer in answers]
    changes += [(answer.arrived + answer.last_token, -1) for answer in answers]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def _is_within(answer: AnswerTiming, limits: Iterable[Limit]) -> bool:
    for limit in limits:
        seconds = _OF_AN_ANSWER[limit.metric](answer) or 0
        if seconds > limit.seconds:
            return False
    return True


def _queue_grew(answers: Sequence[AnswerTiming]) -> bool:
    """Whether the last third of the arrivals waited much longer than the first third."""
    third = len(answers) // 3
    if third < 2:
        return False
    ordered = sorted(answers, key=lambda answer: answer.arrived)
    first, last = ordered[:third], ordered[-third:]
    early_wait = median(answer.first_token for answer in first)
    late_wait = median(answer.first_token for answer in last)
    began = median(answer.arrived for answer in first)
    ended = median(answer.arrived for answer in last)
    least_growth = max(_BACKLOG * (ended - began), _LEAST_BACKLOG)
    return late_wait > 2 * early_wait and late_wait - early_wait > least_growth


def _mostly_unfinished(answers: Sequence[AnswerTiming]) -> bool:
    """Whether most answers were still running when the last request arrived."""
    last_arrival = max(answer.arrived for answer in answers)
    unfinished = sum(answer.arrived + answer.last_token > last_arrival for answer in answers)
    return unfinished > len(answers) / 2
