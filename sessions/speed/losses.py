"""Where the speed-up went: what each cause took, from accepted length down to measured speed.

A run's time is its decode steps, and the rest is prefill. If accepted length were the speed-up, a
token would take the baseline's time over that length. Each cause is a part of the further time
that a token really took, so the parts add up, and their order changes none of them.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from specview.sessions.model.events import DecodeSteps
from specview.sessions.model.tally import ratio
from specview.sessions.speed.difference import START_SPREAD, Comparison
from specview.sessions.speed.latency import Latency
from specview.sessions.speed.measurement import Measurement

Cause = Literal[
    "prefill",  # it takes as long as ever, however fast the decoding
    "no_draft",
    "answer_ends",  # accepted tokens that came after the end of an answer
    "round_cost",
    "mixed_steps",  # in place of the round's cost and all prefill, where they cannot be told apart
    "slower_prefill",
    "prefix_cache",
    "kv_cache",
    "smaller_batch",  # with no sign that the KV cache is why
    "unexplained",
]

# A decode step is timed only if this share of the rounds had no prefill in their step. Fewer would
# be mostly those of the small batch at the end of a pass.
_FEWEST_CLEAR_ROUNDS = 0.2
_NEARLY_FULL = 0.8  # of the KV cache
_NOISE = 2 * START_SPREAD  # of a token's time


class TimeSpent(NamedTuple):
    """What one side's timed passes took. At a request rate, each answer's time counts by itself."""

    latency: Latency
    seconds: float
    tokens: int
    rounds: int  # one for each request in each step
    steps: float  # of the engine: a round in a batch of n counts as 1/n
    step_seconds: float | None  # of a step with no prefill in it; None if too few were so
    prompt_tokens: int
    hit_rate: float | None  # the share of the prompt tokens that were in the prefix cache

    @property
    def per_token(self) -> float:
        return self.seconds / self.tokens

    @property
    def batch(self) -> float:
        return self.rounds / self.steps

    @property
    def prefill_seconds(self) -> float:
        """The time beyond the decode steps. It includes what a prefill holds up the others."""
        return self.seconds - self.steps * (self.step_seconds or 0)


@dataclass(frozen=True)
class Losses:
    """Why a drafter's speed-up is less than its accepted length, in parts that add up."""

    accepted_length: float
    drafted_share: float  # of the rounds
    own: TimeSpent
    baseline: TimeSpent
    parts: dict[Cause, float]  # in seconds a token; one below 0 is a gain

    @property
    def speedup(self) -> float:
        """The measured speed over the baseline's, with prefill included."""
        return self.baseline.per_token / self.own.per_token

    @property
    def shares(self) -> dict[Cause, float]:
        lost = sum(self.parts.values())
        return {cause: seconds / lost for cause, seconds in self.parts.items()}

    @property
    def left_after(self) -> dict[Cause, float | None]:
        """The speed-up that is left after each cause and those before it."""
        seconds = self.baseline.per_token / self.accepted_length
        left = {}
        for cause, part in self.parts.items():
            seconds += part
            left[cause] = ratio(self.baseline.per_token, seconds)
        return left

    @property
    def largest(self) -> Cause | None:
        """The cause of the largest part, or None if two starts can differ by as much."""
        largest = max(self.parts, key=lambda cause: self.parts[cause])
        return largest if self.parts[largest] > _NOISE * self.own.per_token else None

    def as_json(self) -> dict[str, Any]:
        left = self.left_after
        return {
            "accepted_length": self.accepted_length,
            "speedup": self.speedup,
            "largest": self.largest,
            "parts": [
                {"cause": cause, "share": share, "leaves": left[cause]}
                for cause, share in self.shares.items()
            ],
        }


def losses_of(comparison: Comparison | None) -> Losses | None:
    """Splits the time that was lost by cause.

    Returns None unless both sides are sound, and the speed-up is below the accepted length.
    """
    if comparison is None or comparison.baseline.tally.drafted:
        return None
    measured = comparison.measured
    length = measured.tally.mean_accepted_length
    own = _time_spent(measured)
    baseline = _time_spent(comparison.baseline)
    if not (length and own and baseline):
        return None
    lost = own.per_token - baseline.per_token / length
    if lost <= 0:
        return None

    parts: dict[Cause, float] = {}
    if own.step_seconds and baseline.step_seconds:
        step, decode_step = own.step_seconds, baseline.step_seconds
        parts["prefill"] = baseline.prefill_seconds / baseline.tokens * (1 - 1 / length)
        cost: Cause = "round_cost"
    else:
        # Too few steps were free of prefill, so the mean step stands for both.
        step = own.seconds / own.steps
        decode_step = baseline.seconds / baseline.steps
        cost = "mixed_steps"

    decoding = baseline.steps * decode_step / baseline.tokens  # the baseline's seconds a token
    rounds = measured.all_rounds
    rounds_a_token = rounds / (rounds + measured.tally.accepted)
    rounds_a_kept_token = rounds / measured.tokens
    parts["no_draft"] = decoding * (rounds_a_token - 1 / length)
    parts["answer_ends"] = decoding * (rounds_a_kept_token - rounds_a_token)
    parts[cost] = own.steps * (step - decode_step) / own.tokens
    if cost == "round_cost":
        parts |= _prefill_parts(own, baseline)
    if not own.latency.open_loop:
        cause: Cause = "kv_cache" if _is_short_of_cache(own, baseline) else "smaller_batch"
        parts[cause] = decoding * rounds_a_kept_token * (baseline.batch / own.batch - 1)
    parts["unexplained"] = lost - sum(parts.values())
    return Losses(length, measured.tally.rounds / rounds, own, baseline, parts)


def _is_short_of_cache(own: TimeSpent, baseline: TimeSpent) -> bool:
    """Whether it preempted more than the baseline, or fewer requests filled its smaller cache."""
    latency, baseline_latency = own.latency, baseline.latency
    preemption_rate = (latency.preemptions or 0) / own.tokens
    baseline_rate = (baseline_latency.preemptions or 0) / baseline.tokens
    if preemption_rate > baseline_rate:
        return True
    cache_tokens = latency.kv_cache_tokens
    if not cache_tokens or cache_tokens >= (baseline_latency.kv_cache_tokens or 0):
        return False
    request_tokens = (own.prompt_tokens + own.tokens) / len(latency.answers)
    is_full = (latency.largest_batch + 1) * request_tokens > _NEARLY_FULL * cache_tokens
    return is_full and latency.largest_batch < baseline_latency.largest_batch


def _prefill_parts(own: TimeSpent, baseline: TimeSpent) -> dict[Cause, float]:
    """Splits the further time that the same prompts took into lost hits and slower prefill."""
    answer_ratio = len(own.latency.answers) / len(baseline.latency.answers)
    further = own.prefill_seconds - baseline.prefill_seconds * answer_ratio
    lost_hits = None
    if own.hit_rate is not None and baseline.hit_rate is not None:
        # Each side's price of a token includes the fixed cost of a request, so the lower is nearer.
        price = min(_prefill_price(own), _prefill_price(baseline))
        lost_tokens = own.prompt_tokens * (baseline.hit_rate - own.hit_rate)
        lost_hits = max(min(lost_tokens * price, further), 0.0)
    parts: dict[Cause, float] = {}
    # At a request rate a queue also delays the first token, and the client cannot tell it apart.
    has_queue = own.latency.fell_behind or _is_short_of_cache(own, baseline)
    if own.latency.open_loop and has_queue:
        return parts
    parts["slower_prefill"] = (further - (lost_hits or 0)) / own.tokens
    if lost_hits is not None:
        parts["prefix_cache"] = lost_hits / own.tokens
    return parts


def _prefill_price(side: TimeSpent) -> float:
    """The seconds of prefill for each prompt token that was not in the prefix cache."""
    computed = side.prompt_tokens * (1 - (side.hit_rate or 0))
    return max(side.prefill_seconds, 0.0) / max(computed, 1)


def _time_spent(measured: Measurement) -> TimeSpent | None:
    """Adds up one side's time. Returns None if the recording does not count its steps."""
    latency = measured.latency
    if latency is None or not measured.is_sound:
        return None
    counts: list[DecodeSteps] = [trial.steps for trial in latency.trials if trial.steps]
    rounds = sum(count.rounds for count in counts)
    steps = sum(count.steps for count in counts)
    seconds = latency.seconds
    if latency.open_loop:
        steps = rounds
        seconds = sum(answer.last_token for answer in latency.answers)
    tokens = sum(answer.tokens for answer in latency.answers)
    if len(counts) < len(latency.trials) or min(rounds, steps, tokens, seconds) < 1e-9:
        return None
    clear_rounds = sum(count.clear_rounds for count in counts)
    step_seconds = None
    if clear_rounds >= _FEWEST_CLEAR_ROUNDS * rounds:
        step_seconds = sum(count.clear_seconds for count in counts) / clear_rounds
    prompt_tokens = sum(trial.prompt_tokens or 0 for trial in latency.trials)
    hits = [trial.prefix_hits for trial in latency.trials if trial.prefix_hits is not None]
    hit_rate = None
    if len(hits) == len(latency.trials) and prompt_tokens:
        hit_rate = min(sum(hits) / prompt_tokens, 1.0)
    return TimeSpent(latency, seconds, tokens, rounds, steps, step_seconds, prompt_tokens, hit_rate)
