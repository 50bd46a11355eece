"""What a `vllm bench serve` result shows of its run: its workload, and what bounded its speed."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from statistics import fmean, median

from specview.sessions.model.events import Answered, Served, Trial

_FAILURES_BORNE = 0.02
_FEWEST_TO_BEAR_ONE = 10
_SAME_PROMPTS = 1.05  # the mean lengths of two draws from one data set
_LOST_WITH_FAILURES = 0.25  # of all input tokens: what fails is often the longest prompt
_SAME_ANSWERS = 1.5
_WORKLOADS_SEARCHED = 100
_STALL_SECONDS, _STALL_SHARE = 1.0, 0.05  # the second is of the whole run
_QUEUED_SHARE = 0.1
_QUEUED_WAIT = 2  # times the shortest wait, which shows what prefill alone takes
_SHORTEST_QUEUE = 2
_KEEPS_UP = 0.7  # of the arrival rate: a run also waits for its last answers


def failures_borne(sent: int) -> float:
    """With more, a run did other work than it was given."""
    return max(_FAILURES_BORNE * sent, sent >= _FEWEST_TO_BEAR_ONE)


def answer_length(served: Served) -> float | None:
    return (
        served.output_tokens / served.completed
        if served.output_tokens and served.completed
        else None
    )


def workload_of(served: Served) -> str:
    each = (served.input_tokens or 0) / (served.completed or 1)
    parts = (
        served.sent and f"{served.sent:,} prompts",
        each and f"about {float(f'{each:.2g}'):,.0f} input tokens each",
        (length := answer_length(served)) and f"answers of {length:,.0f} tokens",
        served.rate and f"{served.rate:g} requests a second",
    )
    return ", ".join(part for part in parts if part)


class Workloads:
    """Gives one name to runs of the same prompts, though their totals differ a little."""

    def __init__(self) -> None:
        self._known: list[Served] = []

    def name(self, served: Served) -> str:
        for known in self._known[-_WORKLOADS_SEARCHED:]:
            if _alike(known, served):
                return workload_of(known)
        self._known.append(served)
        return workload_of(served)


def _alike(one: Served, other: Served) -> bool:
    """An older table does not count failures, so there they show only as fewer prompts."""
    fewer, more = sorted((one, other), key=lambda served: served.completed)
    if one.rate != other.rate or abs(one.sent - other.sent) > failures_borne(more.sent):
        return False
    lengths = answer_length(one), answer_length(other)
    if lengths[0] and lengths[1] and not _near(lengths[0], lengths[1], _SAME_ANSWERS):
        return False
    if not (fewer.input_tokens and more.input_tokens):
        return True
    lost = 1 - fewer.input_tokens / more.input_tokens
    if fewer.completed < more.completed and 0 <= lost <= _LOST_WITH_FAILURES:
        return True
    means = fewer.input_tokens / (fewer.completed or 1), more.input_tokens / (more.completed or 1)
    return _near(*means, _SAME_PROMPTS)


def _near(one: float, other: float, factor: float) -> bool:
    return max(one, other) <= factor * min(one, other)


def is_cold(trial: Trial, concurrency: int | None, usual_p99: float | None = None) -> bool:
    """A few requests stalled for long before their first token, as when kernels are compiled.

    The first requests also wait for one another's prefill. A like run's p99 shows how long that
    takes; without one, it is allowed for twice over.
    """
    served = trial.served
    if not (served and served.median_ttft and served.p99_ttft):
        return False
    usual = served.median_ttft * max(2 * (concurrency or 0), 10)
    if usual_p99:
        usual = min(usual, max(3 * usual_p99, 5 * served.median_ttft))
    stall = served.p99_ttft - served.median_ttft
    return served.p99_ttft > usual and stall > max(_STALL_SECONDS, _STALL_SHARE * trial.seconds)


def kept_up(trial: Trial) -> bool:
    """With a set arrival rate, which then is all that its throughput shows."""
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
        queued = wait > _QUEUED_WAIT * min(a.first_token for a in answers) and _took_turns(answers)
    elif trial.served and trial.served.median_ttft:
        wait, seconds = trial.served.median_ttft, trial.seconds
        # By Little's law, this many were waiting at a time on average.
        queued = trial.served.completed * wait >= _SHORTEST_QUEUE * seconds
    else:
        return None
    return wait if queued and wait > max(_STALL_SECONDS, _QUEUED_SHARE * seconds) else None


def _took_turns(answers: Sequence[Answered]) -> bool:
    """Whether most answers began only after another had ended during their wait."""
    ends = sorted(answer.arrived + answer.last_token for answer in answers)
    waited = sum(
        bisect_left(ends, answer.arrived + answer.first_token) > bisect_right(ends, answer.arrived)
        for answer in answers
    )
    return 2 * waited > len(answers)


def time_per_token(trial: Trial) -> float | None:
    """The mean over its answers, after each one's first token."""
    answers = [one for one in trial.waits.answers if one.tokens > 1] if trial.waits else []
    if answers:
        return fmean((one.last_token - one.first_token) / (one.tokens - 1) for one in answers)
    return trial.served.tpot if trial.served else None
