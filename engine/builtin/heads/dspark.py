"""DSpark: DFlash's one pass, and then a light pass in order.

A block's positions cannot know each other's tokens, so "of course" and "no problem" can come out as
"of problem". DSpark corrects each position by a small table lookup on the token chosen before it.
"""

from specview.engine.builtin.heads.dflash import DFlash
from specview.engine.builtin.heads.head import Choose, News
from specview.engine.builtin.models.layer import Cache, Weights
from specview.engine.builtin.models.reader import Model


class DSpark(DFlash):
    def __init__(self, weights: Weights, taps: tuple[int, ...], target: Model) -> None:
        super().__init__(weights, taps, target)
        # A table of which token follows which, stored as the product of two narrow ones.
        self.traits = weights.take("markov_head.markov_w1.weight")
        self.bias = weights.product("markov_head.markov_w2")

    def draft(self, news: News, caches: list[Cache], k: int, choose: Choose) -> None:
        token = news.following[-1]
        for logits in self.fill_block(news, caches, k):
            token = choose(logits + self.bias(self.traits[token, None])[0])
