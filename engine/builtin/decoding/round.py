"""One round of speculative decoding: draft, verify, accept.

Below, p is the target's distribution of the next token and q the drafter's. Whatever q is, the
output follows p exactly (Leviathan, Kalman and Matias, 2023; Chen and others, 2023). Greedy
decoding is the case where both put everything on one token: a draft token then passes only if it is
the target's own choice.
"""

from dataclasses import dataclass
from time import perf_counter

from torch import Tensor

from specview.engine.builtin.decoding.drafters import Draft, Drafter
from specview.engine.builtin.decoding.sampler import Sampler
from specview.engine.builtin.models.reader import ModelReader


@dataclass(frozen=True)
class RoundOutcome:
    draft: Draft
    accepted: int  # how many of the draft's tokens passed
    token: int  # the target's own: a correction, or a bonus after a fully accepted draft
    logits: Tensor  # the target's, one row for each draft token and one for the bonus
    draft_seconds: float
    verify_seconds: float


def run_round(
    context: list[int], target: ModelReader, drafter: Drafter, k: int, sampler: Sampler
) -> RoundOutcome:
    started = perf_counter()

    # 1. Draft: something cheap guesses up to k tokens.
    draft = drafter.propose(context, k, sampler)
    drafted = perf_counter()

    # 2. Verify: one pass of the target scores every guess, and the position after the last.
    logits = target.logits(context + draft.tokens, rows=len(draft.tokens) + 1)

    # 3. Accept the guesses up to the first that fails, and add one token of the target's.
    accepted, token = accept(context, draft, logits, sampler)

    # 4. Roll back: both caches forget the guesses that failed, and keep everything else.
    target.roll_back(len(context) + accepted)
    drafter.roll_back(len(context) + accepted)

    return RoundOutcome(draft, accepted, token, logits, drafted - started, perf_counter() - drafted)


def accept(context: list[int], draft: Draft, logits: Tensor, sampler: Sampler) -> tuple[int, int]:
    """How many draft tokens pass, and the token that follows them."""
    for i, (guess, q) in enumerate(zip(draft.tokens, draft.distributions, strict=True)):
        p = sampler.distribution(logits[i], context + draft.tokens[:i])
        # A guess passes with probability min(1, p / q).
        if sampler.uniform() >= p[guess] / q[guess]:
            return i, sampler.draw(residual(p, q))
    p = sampler.distribution(logits[-1], context + draft.tokens)
    return len(draft.tokens), sampler.draw(p)


def residual(p: Tensor, q: Tensor) -> Tensor:
    """Where the drafter proposes too seldom. A correction drawn from here makes up for that."""
    shortfall = (p - q).clamp(min=0)
    return shortfall if shortfall.any() else p  # all zero only when p is q but for rounding
