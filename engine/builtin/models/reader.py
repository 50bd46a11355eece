"""What decoding needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from specview.engine.builtin.models.layer import CACHE_STEP
from specview.engine.builtin.models.products import Product
from specview.sessions.errors import SpecviewError

PREFILL_CHUNK = 512  # bounds the memory that a long prompt takes


class ModelReader(ABC):
    """A model with its KV cache for one text. No token is read twice."""

    def __init__(self) -> None:
        self.length = 0  # tokens in the cache
        self._states: dict[int, Tensor] = {}  # by depth: [position, width]

    def logits(self, tokens: list[int], rows: int) -> Tensor:
        """Reads the tokens that are not in the cache yet.

        Returns the logits after each of the last `rows` tokens, in float32 on the CPU.
        """
        while len(tokens) - rows - self.length > PREFILL_CHUNK:
            self._read(tokens[self.length : self.length + PREFILL_CHUNK], 1)
            self.length += PREFILL_CHUNK
        logits = self._read(tokens[self.length :], rows).float().cpu()
        self.length = len(tokens)
        if not logits.amax().isfinite():
            raise SpecviewError(
                "The model's output is not a number, as happens when float16 overflows.",
                "Try --dtype float32 or --dtype bfloat16.",
            )
        return logits

    def tap(self, depths: Iterable[int]) -> None:
        """From now on, keeps each token's hidden state after that many layers.

        Asking for a depth that is new means reading the text again.
        """
        if new := set(depths) - set(self._states):
            self.roll_back(0)
            self._states |= dict.fromkeys(new, torch.empty(0))

    def states(self, tokens: list[int], depths: Sequence[int], start: int = 0) -> Tensor:
        """For the tokens from `start` on, their states at those depths side by side."""
        self.tap(depths)
        if self.length < len(tokens):
            self.logits(tokens, 1)
        return torch.cat([self._states[depth][start : len(tokens)] for depth in depths], -1)

    def roll_back(self, length: int) -> None:
        if length < self.length:
            self._forget(self.length - length)
            self.length = length

    def _keep_states(self, depth: int, x: Tensor) -> None:
        """Stores the states of the tokens being read, if that depth is tapped."""
        if depth not in self._states:
            return
        stored = self._states[depth]
        end = self.length + len(x)
        if len(stored) < end:
            extra = x.new_empty(end + CACHE_STEP - len(stored), x.shape[1], dtype=torch.float32)
            stored = torch.cat([stored.to(x.device), extra])
            self._states[depth] = stored
        stored[self.length : end] = x

    @abstractmethod
    def _read(self, tokens: list[int], rows: int) -> Tensor:
        """One forward pass over tokens that follow the cache's."""

    @abstractmethod
    def _forget(self, count: int) -> None:
        """Drops the cache's last tokens."""


@dataclass(frozen=True)
class LoadedModel:
    """A model in memory. `reader` makes a new cache, for one text."""

    name: str
    reader: Callable[[], ModelReader]
    vocabulary: int
    context_length: int
    stop_tokens: frozenset[int]
    rolls_back: bool
    path: str  # which implementation runs it
    # What a drafter head borrows.
    embeddings: Tensor
    head: Product
