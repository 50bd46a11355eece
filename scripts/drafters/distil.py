"""Teaches a network the target's distribution of the next tokens, and its last hidden state."""

import random
import time
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import log_softmax, rms_norm, smooth_l1_loss

from scripts.drafters.answers import WIDTH
from scripts.drafters.batches import Answers, Batch
from scripts.drafters.networks import Chained, Network, pick
from scripts.drafters.soap import Soap

CHOICES = 4  # of the target's likeliest tokens, how many are taught
LEAST_TAUGHT = 0.02  # a choice with a lower probability gives its share to the likeliest
SHARPNESS = 1.6  # greedy acceptance gains from a teacher that is surer than the target
RANDOM_TOKENS = 512  # in a sampled softmax, besides those that are taught
POSITION_WEIGHTS = (1, 0.4, 0.2, 0.1)  # in the loss, by draft position
CHAINED_THINNING = 3  # each further position of a chained draft has this many times fewer anchors
PARALLEL_THINNING = 0.6  # a parallel draft of k tokens has k to this power times fewer anchors
WARM_UP_STEPS = 10
DECAY_SHARE = 0.8  # the learning rate falls to zero over this last share of the steps
STEPS_PER_REPORT = 50


@dataclass(frozen=True)
class Recipe:
    steps: int
    tokens: int  # of answers, in a batch
    one_token_share: float  # this first share of the steps drafts one token, which is cheapest
    draft_lengths: tuple[int, ...]  # after that, one of these is drawn for each batch
    learning_rate: float = 7e-3
    state_weight: float = 4.0  # of the hidden state, in the loss
    starts_from: str | None = None  # the recipe whose weights it starts from

    def draft_length(self, step: int) -> int:
        if step < self.one_token_share * self.steps:
            return 1
        return random.choice(self.draft_lengths)

    def learning_rate_at(self, step: int) -> float:
        warm_up = (step + 1) / WARM_UP_STEPS
        decay = (1 - step / self.steps) / DECAY_SHARE
        return self.learning_rate * min(warm_up, 1, decay)


class Drafted(NamedTuple):
    """Draft positions, with one entry in each tensor for each."""

    states: Tensor  # what the network gives to the output head
    rows: Tensor  # of the batch
    positions: Tensor  # in those rows
    weights: Tensor  # in the loss


def draft(network: Network, batch: Batch, k: int) -> Drafted:
    """Drafts k tokens from random anchors, and keeps the positions that lie inside an answer."""
    position = torch.arange(batch.top_ids.shape[1])
    may_anchor = (position >= batch.starts[:, None] - 1) & (position < batch.lengths[:, None] - 1)
    per_row = may_anchor.sum(1).float().mean()
    if isinstance(network, Chained):
        count = int(per_row)
        counts = [count] + [count // CHAINED_THINNING**j + 1 for j in range(1, k)]
    else:
        count = int(per_row * k**-PARALLEL_THINNING)
        counts = [count] * k
    # Every row gets as many anchors, in random order. A short row's last ones lie outside it.
    anchors = (torch.rand(may_anchor.shape) + may_anchor).topk(count).indices

    parts = []
    for j, states in enumerate(network.states(batch.context, anchors, counts)):
        used = anchors[:, : counts[j]]
        positions = used + 1 + j
        inside = pick(may_anchor, used) & (positions < batch.lengths[:, None])
        rows = inside.nonzero()[:, 0]
        weights = torch.full(rows.shape, POSITION_WEIGHTS[j] / len(rows))
        parts.append(Drafted(states[inside], rows, positions[inside], weights))
    return Drafted(*map(torch.cat, zip(*parts, strict=True)))


def sampled_vocabulary(taught_ids: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """Token ids for a sampled softmax, in order, and the correction to add to each one's logit."""
    size = len(frequencies)
    ids = torch.cat([taught_ids.flatten(), torch.randint(size, (RANDOM_TOKENS,))]).unique()
    # `frequencies` counts two choices at each position.
    expected = frequencies[ids] * taught_ids.numel() / 2 + RANDOM_TOKENS / size
    chance_of_being_sampled = -torch.expm1(-expected)
    return ids, -chance_of_being_sampled.log()


def loss(
    network: Network,
    batch: Batch,
    k: int,
    state_weight: float,
    frequencies: Tensor,
    final_norm: Tensor,
) -> Tensor:
    """Cross-entropy with the target's likeliest tokens, plus the distance to its hidden state."""
    states, rows, positions, weights = draft(network, batch, k)

    top_ids = batch.top_ids[rows, positions, :CHOICES]
    teacher = (batch.top_logits[rows, positions, :CHOICES] * SHARPNESS).softmax(-1)
    is_taught = teacher > LEAST_TAUGHT
    top_ids = top_ids.where(is_taught, top_ids[:, :1])
    vocabulary, correction = sampled_vocabulary(top_ids[is_taught], frequencies)
    previous = batch.context.next_ids[rows, positions - 1]
    logits = network.logits(states, previous, network.embedding[vocabulary]) + correction
    log_probs = log_softmax(logits, -1).gather(1, torch.searchsorted(vocabulary, top_ids))

    target_states = rms_norm(batch.context.hidden[rows, positions, -1], (WIDTH,)) * final_norm
    distance = smooth_l1_loss(states, target_states, reduction="none").mean(-1)
    return ((state_weight * distance - (teacher * log_probs).sum(-1)) * weights).sum()


def distil(network: Network, answers: Answers, recipe: Recipe, final_norm: Tensor) -> None:
    matrices = [weight for weight in network.parameters() if weight.ndim == 2]
    vectors = [weight for weight in network.parameters() if weight.ndim == 1]
    optimizers = [Soap(matrices, weight_decay=0.1), torch.optim.AdamW(vectors, weight_decay=0)]
    frequencies = answers.frequencies()
    began = time.process_time()
    losses = []
    for step, batch in zip(range(recipe.steps), answers.batches(recipe.tokens), strict=False):
        k = recipe.draft_length(step)
        batch_loss = loss(network, batch, k, recipe.state_weight, frequencies, final_norm)
        batch_loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = recipe.learning_rate_at(step)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(batch_loss.item())
        if (step + 1) % STEPS_PER_REPORT == 0:
            seconds = time.process_time() - began
            mean = sum(losses[-STEPS_PER_REPORT:]) / STEPS_PER_REPORT
            print(f"step {step + 1}: loss {mean:.3f} after {seconds:.0f} s", flush=True)
