"""What the requests of a setting's trials waited, and whether that meets an objective."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from specview.sessions.model.events import Answered, Waits
from specview.sessions.model.tally import ratio

TITLES = {
    "ttft": "first token",
    "tpot": "per token",
    "gap": "update gap",
    "end_to_end": "end to end",
}
METRICS = tuple(TITLES)
PERCENTILES = (50, 90, 99)
_OF_AN_ANSWER: dict[str, Callable[[Answered], float | None]] = {
    "ttft": lambda one: one.first_token,
    "tpot": lambda one: ratio(one.last_token - one.first_token, one.tokens - 1),
    "end_to_end": lambda one: one.last_token,
}
_BACKLOG = 0.1  # seconds that the wait for a first token grows in each second of arrivals
_LEAST_BACKLOG = 0.25  # seconds in all: less is only the step from idle to busy


class Distribution:
    def __init__(self, counts: Counter[float]) -> None:
        self._values = sorted(value for value in counts if counts[value])
        self._ranks = list(accumulate(counts[value] for value in self._values))
        self.samples = self._ranks[-1] if self._ranks else 0

    def percentile(self, percent: float) -> float | None:
        """Between the two nearest samples, as `vllm bench serve` has it."""
        if not self.samples:
            return None
        rank, share = divmod((self.samples - 1) * percent / 100, 1)
        low, high = (
            self._values[bisect_right(self._ranks, min(at, self.samples - 1))]
            for at in (rank, rank + 1)
        )
        return low + (high - low) * share

    def too_few_for(self, percent: float) -> bool:
        """With not one whole sample beyond it, a percentile is only the slowest that was seen."""
        return round(self.samples * (100 - percent), 6) < 100


class Limit(NamedTuple):
    """One term of a service level objective."""

    metric: str
    percent: float
    seconds: float

    @property
    def name(self) -> str:
        return f"{self.metric}.p{self.percent:g}"


class Miss(NamedTuple):
    limit: Limit
    seconds: float

    @property
    def factor(self) -> float:
        return self.seconds / self.limit.seconds


@dataclass(frozen=True)
class Latency:
    """Of all the trials of one setting."""

    trials: Sequence[Waits]
    open_loop: bool

    @cached_property
    def answers(self) -> list[Answered]:
        return [answer for trial in self.trials for answer in trial.answers]

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        counts = {
            metric: Counter(value for one in self.answers if (value := figure(one)) is not None)
            for metric, figure in _OF_AN_ANSWER.items()
        }
        gaps = counts["gap"] = Counter()
        for trial in self.trials:
            gaps.update(dict(trial.gaps))
        return {metric: Distribution(counts[metric]) for metric in METRICS}

    @cached_property
    def seconds(self) -> float:
        """Between arrivals a server may idle. In a closed loop, a pause would be our own."""
        measure = _until_the_end if self.open_loop else _busy
        return sum(measure(trial.answers) for trial in self.trials if trial.answers)

    @property
    def throughput(self) -> float | None:
        """Output tokens a second, with prefill included."""
        return ratio(sum(one.tokens for one in self.answers), self.seconds)

    @property
    def refused(self) -> list[int]:
        return sorted({number for trial in self.trials for number in trial.refused})

    @property
    def refusals(self) -> int:
        return sum(len(trial.refused) for trial in self.trials)

    @property
    def answered_share(self) -> float:
        return len(self.answers) / (len(self.answers) + self.refusals)

    @property
    def refusal(self) -> str:
        return next((trial.refusal for trial in self.trials if trial.refusal), "")

    @property
    def kv_cache_tokens(self) -> int | None:
        return self.trials[-1].kv_cache_tokens

    @property
    def preemptions(self) -> int | None:
        counts = [trial.preemptions for trial in self.trials if trial.preemptions is not None]
        return sum(counts) if counts else None

    @property
    def late(self) -> float | None:
        return max((trial.late for trial in self.trials if trial.late is not None), default=None)

    @cached_property
    def fell_behind(self) -> bool | None:
        return self._mostly(_queue_grew) if self.open_loop else None

    @property
    def too_short(self) -> bool:
        """Arrivals ended before most answers had, so the load never became steady."""
        return self.open_loop and self._mostly(_mostly_unfinished)

    def misses(self, slo: Iterable[Limit]) -> list[Miss]:
        """The worst first."""
        found = [
            Miss(limit, seconds)
            for limit in slo
            if (seconds := self.distributions[limit.metric].percentile(limit.percent)) is not None
            and seconds > limit.seconds
        ]
        return sorted(found, key=lambda miss: -miss.factor)

    def goodput(self, slo: Iterable[Limit]) -> float | None:
        """Requests a second that were each within every limit. A gap belongs to no one request."""
        limits = [(_OF_AN_ANSWER[one.metric], one.seconds) for one in slo if one.metric != "gap"]
        good = sum(
            all((figure(one) or 0) <= most for figure, most in limits) for one in self.answers
        )
        return ratio(good, self.seconds) if limits else None

    def _mostly(self, holds: Callable[[Sequence[Answered]], bool]) -> bool:
        passes = [trial.answers for trial in self.trials if trial.answers]
        return 2 * sum(map(holds, passes)) > len(passes)


def _until_the_end(answers: Sequence[Answered]) -> float:
    return max(one.arrived + one.last_token for one in answers)


def _busy(answers: Sequence[Answered]) -> float:
    seconds = covered = 0.0
    for start, end in sorted((one.arrived, one.arrived + one.last_token) for one in answers):
        seconds += max(end - max(start, covered), 0)
        covered = max(covered, end)
    return seconds


def _queue_grew(answers: Sequence[Answered]) -> bool:
    """The last third of the arrivals against the first."""
    ordered, third = sorted(answers, key=lambda one: one.arrived), len(answers) // 3
    if third < 2:
        return False
    (began, early), (ended, late) = (
        (median(one.arrived for one in part), median(one.first_token for one in part))
        for part in (ordered[:third], ordered[-third:])
    )
    return late > 2 * early and late - early > max(_BACKLOG * (ended - began), _LEAST_BACKLOG)


def _mostly_unfinished(answers: Sequence[Answered]) -> bool:
    last = max(one.arrived for one in answers)
    return 2 * sum(one.arrived + one.last_token > last for one in answers) > len(answers)
