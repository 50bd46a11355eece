"""EAGLE-3: a small network that writes one token after another, fed by several target layers.

It differs from MTP in what it reads: states from low, middle and high layers, where MTP has only
the last. And it is a checkpoint of its own, often with a smaller vocabulary (Li and others, 2025).
"""

import torch
from torch import Tensor

from specview.engine.builtin.heads.head import Choose, Head, NewStates
from specview.engine.builtin.models.layer import LayerCache, PositionSpan, Weights
from specview.engine.builtin.models.reader import LoadedModel


class Eagle3(Head):
    def __init__(self, weights: Weights, taps: tuple[int, ...], target: LoadedModel) -> None:
        super().__init__(weights, taps, target)
        self.fc = weights.product("fc")
        self.state_norm = weights.norm("layers.0.hidden_norm")
        # Checkpoints differ in where else they normalise.
        self.norm_before_residual = getattr(self.config, "norm_before_residual", False)
        self.norm_output = getattr(self.config, "norm_output", False)
        self.joint_norm = weights.norm("input_norm") if "input_norm.weight" in weights else None
        named = (f"fc_norm.{i}" for i in range(len(taps)))
        self.tap_norms = [weights.norm(name) for name in named if f"{name}.weight" in weights]

    def draft(self, new: NewStates, caches: list[LayerCache], k: int, choose: Choose) -> None:
        # The first step is fed the target's states, fused into one for each token.
        states, tokens, start = self.fuse(new.states), new.following, new.start
        for _ in range(k):
            # 1. Attention reads each state beside the token that followed it.
            first = self.layers[0]
            span = PositionSpan(self.rotary, start, len(tokens))
            normed = self.state_norm(states)
            both = torch.cat([first.input_norm(self.embed(tokens)), normed], -1)
            residual = normed if self.norm_before_residual else states
            states = first(residual, span, caches[0], both)
            for layer, cache in zip(self.layers[1:], caches[1:], strict=True):  # seldom any
                states = layer(states, span, cache)

            # 2. The output head gives the next draft token.
            last = self.norm(states[-1:])
            token = choose(self.output(last)[0])

            # 3. From here on its own state stands in for the target's, so errors add up.
            states = last if self.norm_output else states[-1:]
            tokens, start = [token], span.end

    def fuse(self, states: Tensor) -> Tensor:
        if self.joint_norm:
            states = self.joint_norm(states)
        if self.tap_norms:
            taps = zip(self.tap_norms, states.chunk(len(self.taps), -1), strict=True)
            states = torch.cat([norm(tap) for norm, tap in taps], -1)
        return self.fc(states)
