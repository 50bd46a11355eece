"""The ways to guess the next tokens."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from specview.engine.builtin.decoding.sampler import Sampler, certain
from specview.engine.builtin.models.reader import LoadedModel


@dataclass(frozen=True)
class Draft:
    tokens: list[int] = field(default_factory=list)
    distributions: list[Tensor] = field(default_factory=list)  # q: what each was drawn from
    logits: list[Tensor] = field(default_factory=list)  # where a model made them

    def choose(self, logits: Tensor, context: list[int], sampler: Sampler) -> int:
        """Draws the draft's next token."""
        q = sampler.distribution(logits, context + self.tokens)
        self.tokens.append(sampler.draw(q))
        self.distributions.append(q)
        self.logits.append(logits)
        return self.tokens[-1]


class Drafter:
    """Drafts nothing, which makes a round one step of ordinary decoding."""

    def prefill(self, context: list[int]) -> None:
        """Reads the prompt, if there is work in that."""

    def propose(self, context: list[int], k: int, sampler: Sampler) -> Draft:
        return Draft()

    def roll_back(self, length: int) -> None:
        """Forgets all but that many tokens."""


class ModelDrafter(Drafter):
    """A smaller model writes k tokens, one after another."""

    def __init__(self, model: LoadedModel, vocabulary: int) -> None:
        self.model = model
        self._reader = model.reader()
        self._vocabulary = vocabulary  # the target's

    def prefill(self, context: list[int]) -> None:
        if len(context) < self.model.context_length:
            self._reader.logits(self._clamp_ids(context), rows=1)

    def propose(self, context: list[int], k: int, sampler: Sampler) -> Draft:
        draft = Draft()
        tokens = self._clamp_ids(context)
        for _ in range(min(k, self.model.context_length - len(context))):
            logits = self._fit_to_target(self._reader.logits(tokens + draft.tokens, rows=1)[0])
            draft.choose(logits, context, sampler)
        return draft

    def roll_back(self, length: int) -> None:
        self._reader.roll_back(length)

    # Models that share a tokenizer may still pad their embeddings to different sizes.

    def _clamp_ids(self, context: list[int]) -> list[int]:
        size = self.model.vocabulary
        if size >= self._vocabulary:
            return context
        return [min(token, size - 1) for token in context]

    def _fit_to_target(self, logits: Tensor) -> Tensor:
        missing = self._vocabulary - len(logits)
        return torch.constant_pad_nd(logits, (0, missing), -torch.inf) if missing else logits


class NgramDrafter(Drafter):
    """Finds the context's last few tokens earlier in it, and guesses what followed them there."""

    def __init__(self, lengths: range, vocabulary: int) -> None:
        self._lengths = lengths
        self._vocabulary = vocabulary

    def propose(self, context: list[int], k: int, sampler: Sampler) -> Draft:
        start = self._after_best_match(context)
        tokens = context[start : start + k]
        return Draft(tokens, [certain(token, self._vocabulary) for token in tokens])

    def _after_best_match(self, context: list[int]) -> int:
        """The position after the longest match. Of equal ones the latest wins, as in vLLM."""
        best = len(context)  # with no match, the draft is empty
        best_length = self._lengths[0] - 1
        longest = self._lengths[-1]
        for end in range(len(context) - 1, 0, -1):
            length = 0
            while length < min(end, longest) and context[end - 1 - length] == context[-1 - length]:
                length += 1
            if length > best_length:
                best, best_length = end, length
                if length == longest:
                    break
        return best
