"""The two kinds of test that an audit runs on tokens, and how each describes a fault."""

import math
from collections import Counter
from collections.abc import Sequence

from specview.sessions.audit.answers import AuditedAnswer, AuditedToken
from specview.sessions.audit.evidence import (
    FREQUENCY_BETS,
    RARE,
    RARE_BETS,
    BettingWealth,
    Onset,
    forced_payoffs,
    frequency_payoffs,
    rare_payoffs,
    smallest_excess_proved,
    with_odds_times,
)
from specview.sessions.audit.noise import (
    chance_by_rounding,
)
from specview.sessions.audit.places import DeviationsByPlace, TokenPlace
from specview.sessions.audit.result import AuditFault, AuditTest, SuspectToken
from specview.sessions.audit.scores import TokenScore
from specview.sessions.model.tokens import Fate
from specview.sessions.text.figures import joined, percent, plural

FALSE_ALARMS = 0.01
_PROOF = 4 / FALSE_ALARMS  # the wealth at which one of the four tests fails
CLEAR_NEAR_TIES = 3  # a token this many near-ties outside rules out "sound" by itself
_CLEAR_CHANCE = chance_by_rounding(CLEAR_NEAR_TIES, 1)
_FEWEST_CASES = 3  # among plain tokens, seen or expected, to say whether they share a fault
_SHARED_Z = 3  # plain tokens share a shift in frequency if they show it this clearly
_EXPECTED_Z = 5  # and they do not if, sharing it, they would have shown it this clearly
_TOKENS_QUOTED = 12
_FATES = {
    Fate.ACCEPTED: "accepted draft",
    Fate.CORRECTION: "correction",
    Fate.BONUS: "bonus token",
    Fate.PLAIN: "plain token",
}


class _TokenTest:
    """The evidence of one test, and where among the tokens it came from."""

    def __init__(self, name: AuditTest, bets: int) -> None:
        self.name = name
        self.evidence = BettingWealth(bets)
        self.deviations = DeviationsByPlace()
        self.failed_since: Onset | None = None

    def _bet(self, payoffs: Sequence[float], t: float) -> None:
        self.evidence.add(payoffs, t)
        if self.failed_since is None and self.evidence.wealth >= _PROOF:
            self.failed_since = self.evidence.onset


class RarityTest(_TokenTest):
    """Fails if tokens that should hardly ever come do come."""

    def __init__(self, name: AuditTest) -> None:
        super().__init__(name, RARE_BETS)
        self.flagged: Counter[Fate] = Counter()
        self.first_clear: SuspectToken | None = None  # clearly out of place
        self.first_flagged: SuspectToken | None = None

    def add(
        self,
        p_value: float,
        place: TokenPlace,
        answer: AuditedAnswer,
        index: int,
        score: TokenScore,
    ) -> None:
        token = answer.tokens[index]
        self._bet(rare_payoffs(p_value), token.t)
        self.deviations.add(place, p_value <= RARE)
        if p_value <= RARE:
            self.flagged[token.fate] += 1
            self.first_flagged = self.first_flagged or suspect_at(answer, index, score)
        if p_value <= _CLEAR_CHANCE:
            self.first_clear = self.first_clear or suspect_at(answer, index, score)

    def fault(self, onset: Onset) -> AuditFault:
        flagged = self.flagged.total()
        share = f"{flagged:,} of {plural(self.evidence.tokens, 'token')}"
        if self.name == "impossible_token":
            message = f"The target could not have written {share} under the requests' settings."
        else:
            message = f"The target would hardly ever have sampled {share}."
        counts = [plural(count, _FATES[fate]) for fate, count in self.flagged.most_common()]
        shared = self._plain_tokens_share_it()
        goes_with = self.deviations.goes_with()
        token = self.first_clear or self.first_flagged
        return AuditFault(self.name, message, joined(counts), shared, onset, goes_with, token)

    def _plain_tokens_share_it(self) -> bool | None:
        flagged = self.flagged.total()
        if self.flagged[Fate.PLAIN] >= flagged / 2:
            return True
        plain = self.deviations.where(lambda place: place.plain)
        rate = flagged / self.evidence.tokens
        if plain.total >= _FEWEST_CASES and plain.mean >= rate / 3:
            return True
        if plain.tokens * rate >= _FEWEST_CASES:
            return False
        return None


class FrequencyTest(_TokenTest):
    """Fails if a token that was named beforehand comes more or less often than its chance says."""

    def __init__(self, name: AuditTest) -> None:
        super().__init__(name, FREQUENCY_BETS)
        self.happened: Counter[Fate] = Counter()
        self.expected = 0.0
        self.variance = 0.0  # of the tokens that are tested both ways
        self.tested_both_ways = 0
        self.allowance = 0.0  # for rounding, in tokens

    def add(
        self, happened: bool, chance: float, rounding: float, place: TokenPlace, token: AuditedToken
    ) -> None:
        """Adds a token. `rounding` is the factor by which a sound server's odds may differ."""
        lowest = with_odds_times(chance, 1 / rounding)
        highest = with_odds_times(chance, rounding)
        self._bet(frequency_payoffs(happened, lowest, highest), token.t)
        self._count(happened, chance, place, token)
        self.variance += chance * (1 - chance)
        self.allowance += highest - chance
        self.tested_both_ways += 1

    def add_bounded(
        self, happened: bool, highest: float, place: TokenPlace, token: AuditedToken
    ) -> None:
        """Adds a token whose chance has only an upper bound. It is counted as unexpected."""
        self._bet(forced_payoffs(happened, highest), token.t)
        self._count(happened, 0.0, place, token)

    def _count(self, happened: bool, chance: float, place: TokenPlace, token: AuditedToken) -> None:
        self.deviations.add(place, happened - chance)
        self.happened[token.fate] += happened
        self.expected += chance

    def smallest_shift_seen(self) -> float:
        """The change in frequency that would have failed the test."""
        tokens = smallest_excess_proved(self.variance, _PROOF) + self.allowance
        return tokens / self.tested_both_ways

    def fault(self, onset: Onset) -> AuditFault:
        tokens = self.evidence.tokens
        whole = self.deviations.where()
        observed = percent(self.happened.total() / tokens, 1)
        expected = percent(self.expected / tokens, 1)
        if self.name == "likelihood":
            message = (
                f"Sampled answers are too {'likely' if whole.total > 0 else 'unlikely'}: the "
                f"target's favourite came at {observed} of {plural(tokens, 'token')}, where the "
                f"requests' settings give {expected}."
            )
            lies_in = "sampled tokens as a whole"
        else:
            message = (
                f"Drafts end up in the answer too {'often' if whole.total > 0 else 'seldom'}: "
                f"{observed} of {tokens:,}, where the target would have picked {expected}."
            )
            lies_in = "accepted drafts"
            if self.happened[Fate.CORRECTION] > max(whole.total / 2, 0):
                lies_in = "corrections, which repeat the draft that was rejected"
        shared = self._plain_tokens_share_it()
        goes_with = self.deviations.goes_with()
        return AuditFault(self.name, message, lies_in, shared, onset, goes_with, None)

    def _plain_tokens_share_it(self) -> bool | None:
        whole = self.deviations.where()
        plain = self.deviations.where(lambda place: place.plain)
        direction = math.copysign(1, whole.total)
        if plain.z * direction >= _SHARED_Z:
            return True
        if abs(whole.z) * math.sqrt(plain.tokens / self.evidence.tokens) >= _EXPECTED_Z:
            return False
        return None


def suspect_at(answer: AuditedAnswer, index: int, score: TokenScore) -> SuspectToken:
    token = answer.tokens[index]
    earlier = answer.tokens[max(index - _TOKENS_QUOTED, 0) : index]
    return SuspectToken(
        answer.request,
        index,
        token.t,
        token.fate,
        "".join(before.text for before in earlier),
        token.text or score.text,
        score.favourite_text,
        score.margin,
    )
