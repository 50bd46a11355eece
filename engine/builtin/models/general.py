"""Runs any causal model through its own `forward`."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from specview.engine.builtin.models.reader import ModelReader

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class GeneralReader(ModelReader):
    def __init__(self, module: Any, rolls_back: bool) -> None:
        super().__init__()
        self._module = module
        self._parameters = inspect.signature(module.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._parameters), None)
        # Built without the config, it keeps what a sliding window would drop, and so can roll
        # back at any length. The model's mask still applies the window.
        self._cache: Any = DynamicCache() if rolls_back else None
        self._rolls_back = rolls_back
        self._uncached: list[int] = []

    def _read(self, tokens: list[int], rows: int) -> Tensor:
        if self._cache_name is None:
            self._uncached += tokens
            return self._forward(self._uncached, 0, rows)
        if self._rolls_back or self.length == 0:
            return self._forward(tokens, self.length, rows)
        # A recurrent state takes several tokens at once only at the start.
        steps = [self._forward([token], self.length + i, 1) for i, token in enumerate(tokens)]
        return torch.cat(steps[-rows:])

    def _forward(self, tokens: list[int], start: int, rows: int) -> Tensor:
        device = self._module.device
        positions = torch.arange(start, start + len(tokens), device=device)
        offered = {
            "position_ids": positions[None],
            "cache_position": positions,
            "logits_to_keep": rows,
            "use_cache": True,
            self._cache_name or "": self._cache,
        }
        with self._tapped():
            output = self._module(
                input_ids=torch.tensor([tokens], device=device),
                **{name: value for name, value in offered.items() if name in self._parameters},
            )
        if self._cache_name and not self._rolls_back:
            self._cache = output[self._cache_name]
        logits: Tensor = output.logits[0, -rows:]
        return logits

    @contextmanager
    def _tapped(self) -> Iterator[None]:
        """Captures hidden states by hooks, since transformers normalises the last of its own."""

        def keep(depth: int, _: Any, inputs: tuple[Tensor, ...]) -> None:
            self._keep_states(depth, inputs[0][0])

        with ExitStack() as hooks:
            for depth in self._states:
                body = self._module.model
                following = [*body.layers, body.norm][depth]
                hooks.enter_context(following.register_forward_pre_hook(partial(keep, depth)))
            yield

    def _forget(self, count: int) -> None:
        self._cache.crop(-count)
