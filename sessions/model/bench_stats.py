"""What a `vllm bench serve` result shows of its run: its workload, and what bounded its speed."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from statistics import fmean, median

from specview.sessions.model.events import AnswerTiming, BenchStats, Trial

_ALLOWED_FAILURE_SHARE = 0.02
_FEWEST_TO_ALLOW_A_FAILURE = 10
_SAME_PROMPTS = 1.05  # the mean lengths of two draws from one data set
_LOST_WITH_FAILURES = 0.25  # of all input tokens: what fails is often the longest prompt
_SAME_ANSWERS = 1.5
_WORKLOADS_SEARCHED = 100
_STALL_SECONDS = 1.0
_STALL_SHARE = 0.05  # of the whole run
_QUEUED_SHARE = 0.1
_QUEUED_WAIT = 2  # times the shortest wait, which shows what prefill alone takes
_SHORTEST_QUEUE = 2
_KEEPS_UP = 0.7  # of the arrival rate: a run also waits for its last answers
# The data sets whose prompts are made of random token ids. The last two are SGLang's.
_RANDOM_DATASETS = (
    *("random", "random-mm", "random-rerank", "prefix_repetition", "burstgpt", "timed_trace"),
    *("random-ids", "generated-shared-prefix"),
)


def allowed_failures(sent: int) -> float:
    """How many requests may fail before a run no longer counts as the workload it was given."""
    if sent < _FEWEST_TO_ALLOW_A_FAILURE:
        return _ALLOWED_FAILURE_SHARE * sent
    return max(_ALLOWED_FAILURE_SHARE * sent, 1)


def answer_length(served: BenchStats) -> float | None:
    """The mean number of output tokens of a completed request."""
    if not (served.output_tokens and served.completed):
        return None
    return served.output_tokens / served.completed


def has_random_prompts(served: BenchStats) -> bool:
    return served.dataset in _RANDOM_DATASETS


def workload_of(served: BenchStats) -> str:
    """Describes the run's prompts, answers and arrival rate in words."""
    parts = []
    if served.sent:
        parts.append(f"{served.sent:,} prompts")
    if has_random_prompts(served):
        parts.append("random tokens")
    if prompt_length := _prompt_length(served):
        two_digits = float(f"{prompt_length:.2g}")
        parts.append(f"about {two_digits:,.0f} input tokens each")
    if length := answer_length(served):
        parts.append(f"answers of {length:,.0f} tokens")
    if served.rate:
        parts.append(f"{served.rate:g} requests a second")
    if served.parameters:
        parts.append(served.parameters.replace("+", " "))  # a plus would end a workload's name
    return ", ".join(parts)


def _prompt_length(served: BenchStats) -> float:
    return (served.input_tokens or 0) / (served.completed or 1)


class WorkloadNames:
    """Gives one name to runs of the same prompts, though their totals differ a little."""

    def __init__(self) -> None:
        self._known: list[BenchStats] = []

    def name(self, served: BenchStats) -> str:
        for known in self._known[-_WORKLOADS_SEARCHED:]:
            if _same_workload(known, served):
                return workload_of(known)
        self._known.append(served)
        return workload_of(served)


def _same_workload(first: BenchStats, second: BenchStats) -> bool:
    """Whether two runs sent the same prompts, allowing for a few failed requests.

    An older table does not count failures, so there they show only as fewer prompts.
    """
    if first.parameters != second.parameters:
        return False
    fewer, more = sorted((first, second), key=lambda served: served.completed)
    if first.rate != second.rate or abs(first.sent - second.sent) > allowed_failures(more.sent):
        return False
    if first.dataset and second.dataset and has_random_prompts(first) != has_random_prompts(second):
        return False
    length, other_length = answer_length(first), answer_length(second)
    if length and other_length and not _within_factor(length, other_length, _SAME_ANSWERS):
        return False
    if not (fewer.input_tokens and more.input_tokens):
        return True
    lost = 1 - fewer.input_tokens / more.input_tokens
    if fewer.completed < more.completed and 0 <= lost <= _LOST_WITH_FAILURES:
        return True
    return _within_factor(_prompt_length(fewer), _prompt_length(more), _SAME_PROMPTS)


def _within_factor(first: float, second: float, factor: float) -> bool:
    return max(first, second) <= factor * min(first, second)


def is_cold(trial: Trial, concurrency: int | None, usual_p99: float | None = None) -> bool:
    """Whether a few requests stalled before their first token, as when kernels are compiled.

    The first requests also wait for one another's prefill. `usual_p99`, the time to first token of
    a similar run, shows how long that takes. Without it, twice that prefill is allowed for.
    """
    served = trial.served
    if not (served and served.median_ttft and served.p99_ttft):
        return False
    if is_overloaded(trial) or queue_seconds(trial):  # then the long waits were spent in a queue
        return False
    usual = served.median_ttft * max(2 * (concurrency or 0), 10)
    if usual_p99:
        usual = min(usual, max(3 * usual_p99, 5 * served.median_ttft))
    stall = served.p99_ttft - served.median_ttft
    return served.p99_ttft > usual and stall > max(_STALL_SECONDS, _STALL_SHARE * trial.seconds)


def is_overloaded(trial: Trial) -> bool:
    """Whether requests arrived faster than they were served, so that a queue grew to the end.

    A cold server catches up after its stall. An overloaded one ends late by its longest wait.
    """
    served = trial.served
    if not (served and served.rate and served.p99_ttft):
        return False
    arrivals = served.sent / served.rate
    last_answer = (served.tpot or 0) * (answer_length(served) or 0)
    chance = 2 * math.sqrt(served.sent) / served.rate  # how much random arrivals may overrun
    if trial.seconds - arrivals - last_answer > max(served.p99_ttft / 2, chance):
        return True
    return arrivals + chance < _KEEPS_UP * (trial.seconds - served.p99_ttft) and (
        served.p99_ttft > _STALL_SECONDS
    )


def kept_up(trial: Trial) -> bool:
    """Whether the server kept up with a set arrival rate, which then bounds its throughput."""
    served = trial.served
    if not (served and served.rate) or queue_seconds(trial):
        return False
    return served.completed >= _KEEPS_UP * served.rate * trial.seconds


def queue_seconds(trial: Trial) -> float | None:
    """The median wait for a first token, where it is long and spent behind other requests.

    A long wait alone is no evidence of a queue, since a long prompt takes as long to prefill.
    """
    if trial.waits and (answers := trial.waits.answers):
        wait = median(answer.first_token for answer in answers)
        seconds = max(answer.arrived + answer.last_token for answer in answers)
        shortest_wait = min(answer.first_token for answer in answers)
        queued = wait > _QUEUED_WAIT * shortest_wait and _took_turns(answers)
    elif trial.served and trial.served.median_ttft:
        wait, seconds = trial.served.median_ttft, trial.seconds
        # By Little's law, this many were waiting at a time on average.
        queued = trial.served.completed * wait >= _SHORTEST_QUEUE * seconds
    else:
        return None
    if queued and wait > max(_STALL_SECONDS, _QUEUED_SHARE * seconds):
        return wait
    return None


def _took_turns(answers: Sequence[AnswerTiming]) -> bool:
    """Whether most answers began only after another had ended during their wait."""
    ends = sorted(answer.arrived + answer.last_token for answer in answers)
    waited = sum(
        bisect_left(ends, answer.arrived + answer.first_token) > bisect_right(ends, answer.arrived)
        for answer in answers
    )
    return 2 * waited > len(answers)


def time_per_token(trial: Trial) -> float | None:
    """The trial's mean time per output token (TPOT), which leaves out each first token."""
    times = []
    if trial.waits:
        for answer in trial.waits.answers:
            if answer.tokens > 1:
                times.append((answer.last_token - answer.first_token) / (answer.tokens - 1))
    if times:
        return fmean(times)
    return trial.served.tpot if trial.served else None
