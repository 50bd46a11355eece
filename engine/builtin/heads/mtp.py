"""Multi-token prediction: one more layer of the target's own, which looks one token further.

From the target's last hidden state and the token that it chose, the layer predicts the token after.
For a longer draft it runs again on its own state (DeepSeek-V3, 2024; this is MiMo's layout).
"""

import torch

from specview.engine.builtin.heads.head import Choose, Head, NewStates
from specview.engine.builtin.models.layer import LayerCache, PositionSpan, Weights
from specview.engine.builtin.models.reader import LoadedModel


class Mtp(Head):
    def __init__(self, weights: Weights, taps: tuple[int, ...], target: LoadedModel) -> None:
        super().__init__(weights, taps, target)
        self.state_norm = weights.norm("layers.0.hidden_layernorm")
        self.token_norm = weights.norm("layers.0.token_layernorm")
        self.join = weights.product("layers.0.input_proj")

    def draft(self, new: NewStates, caches: list[LayerCache], k: int, choose: Choose) -> None:
        # The first step is fed the target's last states.
        states, tokens, start = new.states, new.following, new.start
        for _ in range(k):
            # 1. Join each state with the token that followed it.
            embedded = self.token_norm(self.embed(tokens))
            if start == 0:
                embedded[0] = 0  # as in vLLM
            joined = self.join(torch.cat([self.state_norm(states), embedded], -1))

            # 2. One layer, and the target's own output head, give the next draft token.
            span = PositionSpan(self.rotary, start, len(tokens))
            states = self.norm(self.layers[0](joined, span, caches[0])[-1:])
            token = choose(self.output(states)[0])

            # 3. From here on its own state stands in for the target's, so errors add up.
            tokens, start = [token], span.end
