"""Teaches a network the target's distribution of the next tokens, and its last hidden state."""

import random
import time
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import log_softmax, rms_norm, smooth_l1_loss

from scripts.drafters.batches import Answers, Batch
from scripts.drafters.networks import WIDTH, Chained, Network, at
from scripts.drafters.soap import Soap

CHOICES = 4  # of the target's likeliest tokens, how many are taught
SHARPNESS = 1.6  # greedy acceptance gains from a teacher that is surer than the target
RANDOM_WORDS = 512
POSITION_WEIGHTS = (1, 0.4, 0.2, 0.1)


@dataclass(frozen=True)
class Recipe:
    steps: int
    tokens: int  # of answers, in a batch
    single: float  # this share of the steps, the first, drafts only one token, which is cheapest
    lengths: tuple[int, ...]  # of the drafts after that, drawn for each batch
    rate: float = 7e-3
    regression: float = 4.0  # the weight of the hidden state in the loss
    after: str | None = None  # the recipe whose weights it starts from


def sampled_vocabulary(wanted: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens for a sampled softmax, and the correction to add to each one's logit."""
    size = len(frequencies)
    words = torch.cat([wanted.flatten(), torch.randint(size, (RANDOM_WORDS,))]).unique()
    expected = frequencies[words] * wanted.numel() / 2 + RANDOM_WORDS / size
    chance_of_being_sampled = -torch.expm1(-expected)
    return words, -chance_of_being_sampled.log()


def loss(
    network: Network,
    batch: Batch,
    k: int,
    regression: float,
    frequencies: Tensor,
    final_norm: Tensor,
) -> Tensor:
    """Cross-entropy with the target's likeliest tokens, plus the distance to its hidden state."""
    # 1. Pick random anchors in each answer. A chained network drafts deeper from fewer of them.
    place = torch.arange(batch.top_ids.shape[1])
    possible = (place >= batch.starts[:, None] - 1) & (place < batch.lengths[:, None] - 1)
    chained = isinstance(network, Chained)
    count = int(possible.sum(1).float().mean() * (1 if chained else k**-0.6))
    anchors = (torch.rand(possible.shape) + possible).topk(count).indices
    counts = [count // 3**j + 1 if j and chained else count for j in range(k)]

    # 2. Draft from the anchors, and keep the positions that lie inside an answer.
    parts = []
    for j, state in enumerate(network.states(batch.context, anchors, counts)):
        ahead = anchors[:, : counts[j]] + 1 + j
        real = at(possible, ahead - 1 - j) & (ahead < batch.lengths[:, None])
        rows, ahead = real.nonzero()[:, 0], ahead[real]
        parts.append(
            (state[real], rows, ahead, torch.full(rows.shape, POSITION_WEIGHTS[j] / len(rows)))
        )
    state, rows, ahead, weight = (torch.cat(values) for values in zip(*parts, strict=True))

    # 3. Compare with what the target did there.
    top_ids = batch.top_ids[rows, ahead, :CHOICES]
    taught = (batch.top_logits[rows, ahead, :CHOICES] * SHARPNESS).softmax(-1)
    top_ids = top_ids.where(taught > 0.02, top_ids[:, :1])
    words, correction = sampled_vocabulary(top_ids[taught > 0.02], frequencies)
    previous = batch.context.next_ids[rows, ahead - 1]
    logits = network.logits(state, previous, network.embedding[words]) + correction
    chosen = log_softmax(logits, -1).gather(1, torch.searchsorted(words, top_ids))
    wanted = rms_norm(batch.context.hidden[rows, ahead, -1], (WIDTH,)) * final_norm
    distance = smooth_l1_loss(state, wanted, reduction="none").mean(-1)
    return ((regression * distance - (taught * chosen).sum(-1)) * weight).sum()


def distil(network: Network, answers: Answers, recipe: Recipe, final_norm: Tensor) -> None:
    matrices = [p for p in network.parameters() if p.ndim == 2]
    optimizers = [
        Soap(matrices, weight_decay=0.1),
        torch.optim.AdamW([p for p in network.parameters() if p.ndim == 1], weight_decay=0),
    ]
    frequencies = answers.frequencies()
    began = time.process_time()
    errors = []
    for step, batch in zip(range(recipe.steps), answers.batches(recipe.tokens), strict=False):
        k = 1 if step < recipe.single * recipe.steps else random.choice(recipe.lengths)
        error = loss(network, batch, k, recipe.regression, frequencies, final_norm)
        error.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        rate = recipe.rate * min((step + 1) / 10, 1, (1 - step / recipe.steps) / 0.8)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        errors.append(error.item())
        if (step + 1) % 50 == 0:
            seconds = time.process_time() - began
            mean = sum(errors[-50:]) / 50
            print(f"step {step + 1}: loss {mean:.3f} after {seconds:.0f} s", flush=True)
