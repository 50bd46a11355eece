"""Evidence that may be looked at after every token: e-values, kept as the wealth from bets.

Each token multiplies a bet's wealth by a payoff whose mean is at most 1 if the server is sound.
By Ville's inequality, the wealth of such a server ever reaches W with a chance of at most 1/W,
however long the audit runs and whenever it stops.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

RARE = 0.01  # a token is flagged where its chance is at most this

# The fault rates that are bet on.
_RARE_STAKES = (0.001, 0.01, 0.1)
_FORCED_STAKES = (0.03, 0.15, 0.7)
_SHIFT_STAKES = (0.2, 0.7)
RARE_BETS = len(_RARE_STAKES)
FREQUENCY_BETS = len(_FORCED_STAKES) + 2 * len(_SHIFT_STAKES)

_UNFLAGGED_PAYOFFS = tuple(1 - stake for stake in _RARE_STAKES)
_SMALLEST_CHANCE = 1e-3  # rounding makes a smaller probability too uncertain to bet on
_TOKENS_BETWEEN_STAKES = 64
_MOST_WEALTH = 1e100


class Onset(NamedTuple):
    """Where a run of evidence began."""

    t: float
    tokens_before: int  # that this test had seen


class BettingWealth:
    """The wealth of one test, which places several bets side by side.

    Its capital of 1 is staked in instalments, 1/(n(n+1)) as the nth, so that a fault which
    begins late meets bets that a long sound stretch has not worn down.
    """

    def __init__(self, bets: int) -> None:
        self.tokens = 0
        self._wealth = [0.0] * bets
        self._runs = [1.0] * bets  # each bet's CUSUM: its gain since it was last at its lowest
        self._onsets = [Onset(0.0, 0)] * bets

    @property
    def wealth(self) -> float:
        return sum(self._wealth)

    @property
    def onset(self) -> Onset:
        """The likeliest start of a fault, as a CUSUM chart dates it."""
        return self._onsets[self._runs.index(max(self._runs))]

    def add(self, payoffs: Sequence[float], t: float) -> None:
        """Settles the bets on one token. A bet that has no payoff in the list is left as it is."""
        wealth = self._wealth
        runs = self._runs
        if self.tokens % _TOKENS_BETWEEN_STAKES == 0:
            number = self.tokens // _TOKENS_BETWEEN_STAKES + 1
            instalment = 1 / (number * (number + 1) * len(wealth))
            for bet in range(len(wealth)):
                wealth[bet] += instalment
        for bet, payoff in enumerate(payoffs):
            run = runs[bet]
            if payoff > 1:
                if run == 1:
                    self._onsets[bet] = Onset(t, self.tokens)
                wealth[bet] = min(wealth[bet] * payoff, _MOST_WEALTH)
                runs[bet] = min(run * payoff, _MOST_WEALTH)
            else:
                wealth[bet] *= payoff
                if run > 1:
                    runs[bet] = max(run * payoff, 1.0)
        self.tokens += 1


def rare_payoffs(chance: float) -> Sequence[float]:
    """Bets on rare tokens. `chance` is a p-value: that of a token at least this extreme."""
    if chance > RARE:
        return _UNFLAGGED_PAYOFFS
    chance = max(chance, 1e-50)
    # This integrates to 1 over the chances from 0 to RARE, and is nearly 1/chance.
    prize = -math.log(RARE) / (chance * math.log(chance) ** 2)
    return [1 - stake + stake * prize for stake in _RARE_STAKES]


def frequency_payoffs(happened: bool, lowest: float, highest: float) -> Sequence[float]:
    """The payoffs of bets on an event whose chance lies between two bounds if the server is sound.

    They win if it is now and then forced, if its odds are too high, or if they are too low.
    """
    payoffs = forced_payoffs(happened, highest)
    for stake in _SHIFT_STAKES:
        payoffs.append(1 + stake * (happened - highest))
        payoffs.append(1 - stake * (happened - lowest))
    return payoffs


def forced_payoffs(happened: bool, highest: float) -> list[float]:
    """Bets that the event is now and then forced, as when a draft is accepted unchecked.

    `highest` is needed only where the event happened.
    """
    prize = 1 / max(highest, _SMALLEST_CHANCE) if happened else 0.0
    return [1 - stake + stake * prize for stake in _FORCED_STAKES]


def smallest_excess_proved(variance: float, wealth: float) -> float:
    """How many events too many or too few bring `frequency_payoffs` to that wealth, 19 times in 20.

    `variance` is that of their count. A stake s wins s for each such event, and pays about s²
    times the variance for the swings; half of that in theory, and more where s is large.
    """
    growth = math.log(wealth * 2 * FREQUENCY_BETS)  # a bet starts with this share of the capital
    luck = 2 * math.sqrt(variance)
    return luck + min(
        growth / stake + stake * variance * (1 + stake) / 2 for stake in _SHIFT_STAKES
    )


def with_odds_times(chance: float, factor: float) -> float:
    return chance * factor / (1 - chance + chance * factor)
