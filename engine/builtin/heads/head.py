"""What EAGLE-3, MTP, DFlash and DSpark share: a few layers over the target's hidden states."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from specview.engine.builtin.decoding.drafters import Draft, Drafter
from specview.engine.builtin.decoding.sampler import Sampler
from specview.engine.builtin.models.layer import DecoderLayer, LayerCache, Weights
from specview.engine.builtin.models.reader import PREFILL_CHUNK, LoadedModel, ModelReader

Choose = Callable[[Tensor], int]  # draws the draft's next token from the head's logits


@dataclass(frozen=True)
class NewStates:
    """The part of the text that the target has read since the head last drafted."""

    start: int  # the position of the first of those tokens
    states: Tensor  # the target's hidden states: one row for each, its taps side by side
    following: list[int]  # the token after each. The target chose the last, and has yet to read it

    @property
    def end(self) -> int:
        return self.start + len(self.following)


class Head(ABC):
    """A drafter head's weights, which all answers share."""

    def __init__(self, weights: Weights, taps: tuple[int, ...], target: LoadedModel) -> None:
        self.taps = taps  # it reads the target's states after this many layers
        self.config = config = weights.config
        self.layers = [
            DecoderLayer(weights.under(f"layers.{i}")) for i in range(config.num_hidden_layers)
        ]
        self.norm = weights.norm("norm")
        self.rotary = LlamaRotaryEmbedding(config).to(target.embeddings.device)
        self._embeddings = target.embeddings
        if "embed_tokens.weight" in weights:
            self._embeddings = weights.take("embed_tokens.weight")
        self.output = weights.product("lm_head") if "lm_head.weight" in weights else target.head
        # The output head is most of the cost, so many drafters keep only the commoner tokens.
        self._vocabulary = target.vocabulary
        self._tokens: Tensor | None = None  # the target's id for each of the drafter's tokens
        if "d2t" in weights:
            offsets = weights.take("d2t").cpu()
            self._tokens = offsets + torch.arange(len(offsets))

    @abstractmethod
    def draft(self, new: NewStates, caches: list[LayerCache], k: int, choose: Choose) -> None:
        """Adds the new states to the caches, and chooses k tokens."""

    def embed(self, tokens: list[int]) -> Tensor:
        return self._embeddings[torch.tensor(tokens)].float()

    def for_target(self, logits: Tensor) -> Tensor:
        """Spreads logits over the target's vocabulary. Tokens that the head lacks get -inf."""
        if self._tokens is None:
            return logits.cpu()
        return torch.full((self._vocabulary,), -torch.inf).scatter_(0, self._tokens, logits.cpu())


class HeadDrafter(Drafter):
    """A head at work on one answer. `target` is that answer's reader, which may be further on."""

    def __init__(self, head: Head, target: ModelReader) -> None:
        self._head = head
        self._target = target
        self._caches = [LayerCache() for _ in head.layers]
        # The caches hold this many positions that were made from the target's states. What a draft
        # wrote after them was guessed, and the target's next states overwrite it.
        self._length = 0
        target.tap(head.taps)

    def prefill(self, context: list[int]) -> None:
        while self._length < len(context) - 1:
            new = self._new_states(context[: self._length + PREFILL_CHUNK + 1])
            self._head.draft(new, self._caches, 1, lambda logits: 0)

    def propose(self, context: list[int], k: int, sampler: Sampler) -> Draft:
        draft = Draft()
        if k == 0:
            return draft
        self.roll_back(len(context) - 1)
        if len(context) - self._length > PREFILL_CHUNK:
            self.prefill(context[:-1])

        def choose(logits: Tensor) -> int:
            return draft.choose(self._head.for_target(logits), context, sampler)

        self._head.draft(self._new_states(context), self._caches, k, choose)
        return draft

    def roll_back(self, length: int) -> None:
        # A position pairs a hidden state with the next token, so n tokens fill n - 1 of them.
        self._length = max(0, min(self._length, length - 1))

    def _new_states(self, context: list[int]) -> NewStates:
        start = self._length
        self._length = len(context) - 1
        states = self._target.states(context[:-1], self._head.taps, start)
        return NewStates(start, states, context[start + 1 :])
