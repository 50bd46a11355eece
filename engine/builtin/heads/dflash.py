"""DFlash: the whole draft in one pass, by filling in a block of masks.

The cost hardly grows with k. But each position is chosen without knowing what the one before it
became, so the later ones fail more often (Chen and others, 2026).
"""

from torch import Tensor

from specview.engine.builtin.heads.head import Choose, Head, NewStates
from specview.engine.builtin.models.layer import LayerCache, PositionSpan, Weights
from specview.engine.builtin.models.reader import LoadedModel


class DFlash(Head):
    def __init__(self, weights: Weights, taps: tuple[int, ...], target: LoadedModel) -> None:
        super().__init__(weights, taps, target)
        self.fc = weights.product("fc")
        self.state_norm = weights.norm("hidden_norm")

    def draft(self, new: NewStates, caches: list[LayerCache], k: int, choose: Choose) -> None:
        for logits in self.fill_block(new, caches, k):
            choose(logits)

    def fill_block(self, new: NewStates, caches: list[LayerCache], k: int) -> Tensor:
        """The logits of all k positions."""
        config = self.config

        # 1. The target's states go straight into every layer's cache: no layer runs on the text.
        states = self.state_norm(self.fc(new.states))
        text = PositionSpan(self.rotary, new.start, len(states), causal=False)
        for layer, cache in zip(self.layers, caches, strict=True):
            layer.remember(states, text, cache)

        # 2. The block is the newest token and then masks. In some checkpoints that token's own
        # slot predicts too, which saves a mask.
        masks = k - 1 if config.sample_from_anchor else k
        block = self.embed([new.following[-1], *[config.mask_token_id] * masks])

        # 3. One pass, in which the slots see the text and, as a rule, all of each other.
        for layer, cache, rule in zip(self.layers, caches, config.attention_rules, strict=True):
            block = layer(block, PositionSpan(self.rotary, new.end, len(block), *rule), cache)
        return self.output(self.norm(block[-k:]))
