"""Turns logits into the distribution that is sampled, and draws from it."""

import random

import torch
from torch import Tensor

from specview.sessions.model.settings import Sampling

_LIKELY_NUCLEUS = 256  # sorting a whole vocabulary costs milliseconds, and is seldom needed


class Sampler:
    """Samples one answer. Each has its own, so a seed gives the same text whatever else runs."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._random = random.Random(sampling.seed)

    def distribution(self, logits: Tensor, context: list[int]) -> Tensor:
        """Repetition penalty, temperature, top-k and top-p, in that order."""
        sampling = self._sampling
        if sampling.repetition_penalty != 1:
            logits = _penalise(logits, context, sampling.repetition_penalty)
        if sampling.temperature == 0:
            return certain(int(logits.argmax()), len(logits))
        logits = (logits - logits.max()) / max(sampling.temperature, 1e-30)
        if 0 < sampling.top_k < len(logits):
            logits = logits.masked_fill(logits < logits.topk(sampling.top_k).values[-1], -torch.inf)
        probabilities = logits.softmax(-1)
        return _nucleus(probabilities, sampling.top_p) if sampling.top_p < 1 else probabilities

    def uniform(self) -> float:
        return self._random.random()

    def draw(self, weights: Tensor) -> int:
        """Draws a token. The weights need not add up to one."""
        totals = weights.cumsum(0, dtype=torch.float64)
        return int(torch.searchsorted(totals, totals[-1] * self.uniform(), right=True))


def certain(token: int, vocabulary: int) -> Tensor:
    """The distribution that always gives that token."""
    distribution = torch.zeros(vocabulary)
    distribution[token] = 1
    return distribution


def _penalise(logits: Tensor, context: list[int], penalty: float) -> Tensor:
    seen = torch.tensor(list(set(context)))
    scores = logits[seen]
    return logits.index_put((seen,), torch.where(scores > 0, scores / penalty, scores * penalty))


def _nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """The fewest tokens that together reach top_p."""
    values, tokens = probabilities.topk(min(_LIKELY_NUCLEUS, len(probabilities)))
    if values.sum() < top_p:
        values, tokens = probabilities.sort(descending=True)
    size = int((values.cumsum(0) < top_p).sum()) + 1
    kept = values[:size]
    return torch.zeros_like(probabilities).index_put_((tokens[:size],), kept / kept.sum())
