"""What the target says of one token, and what a request's sampling makes of that.

A server gives only its likeliest few tokens. Every figure here is exact among those, or is a
bound that holds whatever the unseen tokens are, so the cut biases no test.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

_LOG_VOCABULARY = math.log(300_000)  # no model in use has more tokens
_ROUNDING_OF_A_SUM = 1e-5
_LARGEST_EXPONENT = 50.0


class TokenScore(NamedTuple):
    """A token's log-probability before any sampling, beside those of the likeliest tokens."""

    token: int
    logprob: float
    top_ids: tuple[int, ...]  # the likeliest first
    top_logprobs: tuple[float, ...]
    text: str = ""
    favourite_text: str = ""

    @classmethod
    def of(
        cls, token: int, logprob: float, top: Mapping[int, float], texts: Mapping[int, str]
    ) -> "TokenScore":
        # Ties go by id. A server lists the token itself first, which would favour it in a tie.
        ids = sorted(sorted(top), key=top.__getitem__, reverse=True)
        logprobs = tuple([top[top_id] for top_id in ids])
        text = texts.get(token, "")
        return cls(token, logprob, tuple(ids), logprobs, text, texts.get(ids[0], ""))

    @property
    def margin(self) -> float:
        """The favourite's log-probability less the token's."""
        return max(self.top_logprobs[0] - self.logprob, 0.0)

    def logprob_of(self, token: int) -> float | None:
        if token == self.token:
            return self.logprob
        if token in self.top_ids:
            return self.top_logprobs[self.top_ids.index(token)]
        return None


class SamplingRules(NamedTuple):
    """The settings of a request that an audit honours. vLLM applies top-p last."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0


class SampledPosition:
    """The distribution that a sampled token was drawn from, as far as its score shows it.

    A weight is a token's probability at the request's temperature, over the favourite's.
    """

    def __init__(self, score: TokenScore, rules: SamplingRules, near_tie: float) -> None:
        self._score = score
        self._rules = rules
        self._near_tie = near_tie
        best = score.top_logprobs[0]
        temperature = rules.temperature
        self.weights = [math.exp((logprob - best) / temperature) for logprob in score.top_logprobs]
        self.weight = math.exp(-score.margin / temperature)
        # Rounding can change the odds of one token against another by this factor.
        self._rounding = math.exp(min(near_tie / temperature, _LARGEST_EXPONENT))
        # The core is the likeliest tokens, as many as are allowed however the server rounded. Among
        # them, the chances need neither the unseen tokens nor the exact edge of top-p.
        self.core_size = self._core_size()
        self.core_weight = sum(self.weights[: self.core_size])

    def excess(self) -> float:
        """The least error in log-probability that would make the token allowed. 0 if it is."""
        score, rules = self._score, self._rules
        if score.margin == 0:
            return 0.0
        excess = 0.0
        if 0 < rules.top_k <= len(score.top_ids):
            excess = max(excess, score.top_logprobs[rules.top_k - 1] - score.logprob)
        if rules.min_p:
            excess = max(excess, score.margin + rules.temperature * math.log(rules.min_p))
        if rules.top_p < 1:
            excess = max(excess, self._excess_over_top_p())
        return excess

    def rarity(self) -> float:
        """An upper bound on the chance of drawing a token as unlikely as this one."""
        score = self._score
        if score.margin == 0:
            return 1.0
        weight = self._unseen_weight(min(score.logprob, score.top_logprobs[-1]))
        for logprob, seen_weight in zip(score.top_logprobs, self.weights, strict=True):
            if logprob <= score.logprob:
                weight += seen_weight
        return min(weight * self._rounding / max(self.core_weight, 1.0), 1.0)

    def _excess_over_top_p(self) -> float:
        """A token gets in if it overtakes some tokens, and those left ahead fall short of top-p."""
        score, rules = self._score, self._rules
        logprobs = score.top_logprobs
        total = sum(self.weights) + self._unseen_weight(logprobs[-1])
        least = score.margin  # it overtakes them all
        ahead = 0.0
        for count, weight in enumerate(self.weights, 1):
            if logprobs[count - 1] <= score.logprob:
                break
            ahead += weight
            behind = max(total - ahead, self.weight, 1e-300)
            log_odds = math.log(ahead) - math.log(behind)
            to_shrink = rules.temperature * (log_odds - math.log(rules.top_p / (1 - rules.top_p)))
            to_overtake = logprobs[count] - score.logprob if count < len(logprobs) else 0.0
            least = min(least, max(to_shrink, to_overtake))
        return least

    def _unseen_weight(self, ceiling: float) -> float:
        """An upper bound on the weight of the unseen tokens at or below a log-probability."""
        logprobs = self._score.top_logprobs
        temperature = self._rules.temperature
        log_mass = math.log(max(1 - sum(map(math.exp, logprobs)), 0) + _ROUNDING_OF_A_SUM)
        if temperature <= 1:  # the weight is greatest where few tokens share that mass
            log_count = min(log_mass - ceiling, _LOG_VOCABULARY)
            level = ceiling
        else:  # and here, where all do
            log_count = _LOG_VOCABULARY
            level = min(log_mass - _LOG_VOCABULARY, ceiling)
        return math.exp(log_count + (level - logprobs[0]) / temperature)

    def _core_size(self) -> int:
        rules = self._rules
        logprobs = self._score.top_logprobs
        edge = -math.inf  # top-k and min-p may remove what lies at or below this
        if rules.top_k:
            edge = logprobs[min(rules.top_k, len(logprobs) - 1)]
        if rules.min_p:
            edge = max(edge, logprobs[0] + rules.temperature * math.log(rules.min_p))
        size = len([logprob for logprob in logprobs if logprob > edge + self._near_tie])
        if rules.top_p >= 1:
            return size
        odds_limit = rules.top_p / (1 - rules.top_p)
        total = sum(self.weights[:size])  # the unseen tokens only widen the nucleus
        rivals = 0  # the tokens that the server may have ranked at or above this one
        rival_weight = 0.0
        for rank in range(size):
            while rivals < len(logprobs) and logprobs[rivals] >= logprobs[rank] - self._near_tie:
                rival_weight += self.weights[rivals]
                rivals += 1
            ahead = rival_weight - self.weights[rank]
            if rivals == len(logprobs) or ahead * self._rounding >= odds_limit * (total - ahead):
                return rank
        return size
