"""DSpark: DFlash's one pass, and then a light pass in order.

A block's positions cannot know each other's tokens, so "of course" and "no problem" can come out as
"of problem". DSpark corrects each position by a small table lookup on the token chosen before it.
"""

from specview.engine.builtin.heads.dflash import DFlash
from specview.engine.builtin.heads.head import Choose, NewStates
from specview.engine.builtin.models.layer import LayerCache, Weights
from specview.engine.builtin.models.reader import LoadedModel


class DSpark(DFlash):
    def __init__(self, weights: Weights, taps: tuple[int, ...], target: LoadedModel) -> None:
        super().__init__(weights, taps, target)
        # A table of which token follows which, stored as the product of two narrow ones.
        self.previous_token_table = weights.take("markov_head.markov_w1.weight")
        self.bias = weights.product("markov_head.markov_w2")

    def draft(self, new: NewStates, caches: list[LayerCache], k: int, choose: Choose) -> None:
        token = new.following[-1]
        for logits in self.fill_block(new, caches, k):
            token = choose(logits + self.bias(self.previous_token_table[token, None])[0])
