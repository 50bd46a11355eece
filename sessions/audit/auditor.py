"""The four tests of an audit, and its verdict."""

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
    COARSEST_NEAR_TIE,
    SPREADS_IN_A_NEAR_TIE,
    RoundingNoise,
    chance_by_rounding,
)
from specview.sessions.audit.places import DeviationsByPlace, TokenPlace
from specview.sessions.audit.result import AuditFault, AuditResult, AuditTest, SuspectToken
from specview.sessions.audit.scores import SampledPosition, SamplingRules, TokenScore
from specview.sessions.model.events import AuditVerdict
from specview.sessions.model.tokens import Fate
from specview.sessions.text.figures import joined, percent, plural

FALSE_ALARMS = 0.01
FEWEST_TOKENS = 200
_PROOF = 4 / FALSE_ALARMS  # the wealth at which one of the four tests fails
_DOUBT = 20  # with this much, a test has not failed, and the server is not called sound
_CLEAR_NEAR_TIES = 3  # a token this many near-ties outside rules out "sound" by itself
_CLEAR_CHANCE = chance_by_rounding(_CLEAR_NEAR_TIES, 1)
# Noise with a mean of zero still shifts the mean log-odds, by up to its variance. The tests of
# frequency allow for that shift and for this one, or a long enough audit would find rounding.
_LEAST_SHIFT = 0.03
_LARGEST_SHIFT = 1.0  # past this, as at a temperature near 0, frequencies are not tested
_LEAST_VARIANCE = 15  # with less, a test of frequency could have seen next to nothing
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


class _RarityTest(_TokenTest):
    """Fails if tokens that should hardly ever come do come."""

    def __init__(self, name: AuditTest) -> None:
        super().__init__(name, RARE_BETS)
        self.flagged: Counter[Fate] = Counter()
        self.first: SuspectToken | None = None  # the first that is clearly out of place
        self.first_flagged: SuspectToken | None = None

    def add(
        self, chance: float, place: TokenPlace, answer: AuditedAnswer, index: int, score: TokenScore
    ) -> None:
        token = answer.tokens[index]
        self._bet(rare_payoffs(chance), token.t)
        self.deviations.add(place, chance <= RARE)
        if chance <= RARE:
            self.flagged[token.fate] += 1
            self.first_flagged = self.first_flagged or _suspect(answer, index, score)
        if chance <= _CLEAR_CHANCE:
            self.first = self.first or _suspect(answer, index, score)

    def fault(self, onset: Onset) -> AuditFault:
        flagged = self.flagged.total()
        share = f"{flagged:,} of {plural(self.evidence.tokens, 'token')}"
        if self.name == "impossible_token":
            message = f"The target could not have written {share} under the requests' settings."
        else:
            message = f"The target would hardly ever have sampled {share}."
        counts = [plural(count, _FATES[fate]) for fate, count in self.flagged.most_common()]
        plain = self.deviations.where(lambda place: place.plain)
        rate = flagged / self.evidence.tokens
        shared = None
        mostly_plain = self.flagged[Fate.PLAIN] >= flagged / 2
        if mostly_plain or (plain.total >= 3 and plain.mean >= rate / 3):
            shared = True
        elif plain.tokens * rate >= 3:
            shared = False
        goes_with = self.deviations.goes_with()
        token = self.first or self.first_flagged
        return AuditFault(self.name, message, joined(counts), shared, onset, goes_with, token)


class _FrequencyTest(_TokenTest):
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
        found = percent(self.happened.total() / tokens, 1)
        expected = percent(self.expected / tokens, 1)
        if self.name == "likelihood":
            message = (
                f"Sampled answers are too {'likely' if whole.total > 0 else 'unlikely'}: the "
                f"target's favourite came at {found} of {plural(tokens, 'token')}, where the "
                f"requests' settings give {expected}."
            )
            lies_in = "sampled tokens as a whole"
        else:
            message = (
                f"Drafts end up in the answer too {'often' if whole.total > 0 else 'seldom'}: "
                f"{found} of {tokens:,}, where the target would have picked {expected}."
            )
            lies_in = "accepted drafts"
            if self.happened[Fate.CORRECTION] > max(whole.total / 2, 0):
                lies_in = "corrections, which repeat the draft that was rejected"
        plain = self.deviations.where(lambda place: place.plain)
        shared = None
        if plain.z * math.copysign(1, whole.total) >= 3:
            shared = True
        elif abs(whole.z) * math.sqrt(plain.tokens / tokens) >= 5:
            shared = False
        goes_with = self.deviations.goes_with()
        return AuditFault(self.name, message, lies_in, shared, onset, goes_with, None)


class Auditor:
    """Folds scored answers into a verdict, in constant memory. It may be asked at any time."""

    def __init__(self, noise: RoundingNoise) -> None:
        self.noise = noise
        self._impossible = _RarityTest("impossible_token")
        self._unlikely = _RarityTest("unlikely_token")
        self._likelihood = _FrequencyTest("likelihood")
        self._drafts = _FrequencyTest("drafts_kept")
        self._tests = (self._impossible, self._unlikely, self._likelihood, self._drafts)
        self._only_allowed = 0
        self._largest_excess = 0.0
        self._furthest_outside: SuspectToken | None = None

    @property
    def tokens(self) -> int:
        return self._impossible.evidence.tokens

    @property
    def found_fault(self) -> bool:
        return any(test.failed_since for test in self._tests)

    def learn_from_plain_tokens(self, answer: AuditedAnswer, scores: Sequence[TokenScore]) -> None:
        excesses = []
        for index in range(answer.first_tested, len(scores)):
            if answer.tokens[index].fate is Fate.PLAIN:
                excesses.append(self._excess(scores[index], answer.rules))
        self.noise.add_plain_misses(excesses)

    def last_suspect(self, answer: AuditedAnswer, scores: Sequence[TokenScore]) -> int | None:
        """The index of the last token that lies outside by more than a near-tie."""
        near_tie = self.noise.near_tie
        for index in reversed(range(answer.first_tested, len(scores))):
            score = scores[index]
            if score.margin > near_tie and self._excess(score, answer.rules) > near_tie:
                return index
        return None

    def add(self, answer: AuditedAnswer, scores: Sequence[TokenScore]) -> None:
        """Tests an answer. `scores` has one for each of its tokens."""
        self.learn_from_plain_tokens(answer, scores)
        near_tie = self.noise.near_tie
        rules = answer.rules
        shift = math.inf
        if answer.independent and not rules.is_greedy:
            shift = _LEAST_SHIFT + (near_tie / SPREADS_IN_A_NEAR_TIE / rules.temperature) ** 2
        for index in range(answer.first_tested, len(scores)):
            token, score = answer.tokens[index], scores[index]
            context = len(answer.prompt_ids) + index
            # The first token comes from the prefill, and so cannot vouch for a decode step.
            is_plain = token.fate is Fate.PLAIN and index > 0
            place = TokenPlace.of(is_plain, answer.batch, context, answer.kind, token.setting)
            position = None if rules.is_greedy else SampledPosition(score, rules, near_tie)
            excess = position.excess() if position else score.margin
            self._impossible.add(chance_by_rounding(excess, near_tie), place, answer, index, score)
            if excess > self._largest_excess:
                self._largest_excess = excess
                self._furthest_outside = _suspect(answer, index, score)
            if position is None:
                continue
            if answer.independent:
                # No sampled token is more of a surprise than it would be in a greedy answer.
                chance = max(position.rarity(), chance_by_rounding(score.margin, near_tie))
                self._unlikely.add(chance, place, answer, index, score)
            if shift <= _LARGEST_SHIFT:
                self._test_frequencies(position, score, token, place, math.exp(shift))
            else:
                self._only_allowed += 1

    def result(self) -> AuditResult:
        faults = [test.fault(test.failed_since) for test in self._tests if test.failed_since]
        verdict: AuditVerdict = "undecided"
        if faults:
            verdict, reason = "faulty", faults[0].message
        elif not (reason := self._why_not_sound()):
            verdict = "sound"
            reason = f"The target could have written all {self.tokens:,} tokens that were tested."
        return AuditResult(
            verdict,
            reason,
            self.tokens,
            self.noise.near_tie,
            self._what_would_decide() if verdict == "undecided" else "",
            faults,
            self._could_have_seen() if verdict == "sound" else [],
            None if faults else self._suspect_token(),
            only_allowed=self._only_allowed,
        )

    def _excess(self, score: TokenScore, rules: SamplingRules) -> float:
        if rules.is_greedy or score.margin == 0:
            return score.margin
        return SampledPosition(score, rules, self.noise.near_tie).excess()

    def _test_frequencies(
        self,
        position: SampledPosition,
        score: TokenScore,
        token: AuditedToken,
        place: TokenPlace,
        rounding: float,
    ) -> None:
        """Tests the favourite and the draft, given that the token is one of the core.

        `rounding` is the factor by which a sound server's odds may differ on average.
        """
        core = score.top_ids[: position.core_size]
        if token.draft is not None and token.draft not in core and token.exact_draft:
            # Only a draft that was kept has a score, and only then do the bets need its chance.
            highest = min(position.weight * rounding / max(position.core_weight, 1.0), 1.0)
            self._drafts.add_bounded(token.token == token.draft, highest, place, token)
        if token.token not in core or len(core) < 2:
            return
        chance = 1 / position.core_weight
        self._likelihood.add(token.token == core[0], chance, rounding, place, token)
        if token.draft in core and token.exact_draft:
            chance = position.weights[core.index(token.draft)] / position.core_weight
            self._drafts.add(token.token == token.draft, chance, rounding, place, token)

    def _suspect_token(self) -> SuspectToken | None:
        """It is judged by the latest near-tie, which may be wider than the one that it met."""
        if self._largest_excess > _CLEAR_NEAR_TIES * self.noise.near_tie:
            return self._furthest_outside
        return None

    def _why_not_sound(self) -> str:
        near_tie = self.noise.near_tie
        if near_tie > COARSEST_NEAR_TIE:
            return (
                f"Two scorings of one text differ by up to {near_tie:.1f} in log-probability, "
                "which would hide a fault."
            )
        if self._suspect_token():
            return "A token lies further outside than rounding explains, but it proves no fault."
        if any(test.evidence.wealth >= _DOUBT for test in self._tests):
            return "There are signs of a fault, but too few tokens to prove one."
        tested_fully = self.tokens - self._only_allowed
        if tested_fully < FEWEST_TOKENS:
            return (
                f"No fault shows, but only {plural(tested_fully, 'token')} could take every test, "
                f"and a verdict needs {FEWEST_TOKENS}."
            )
        return ""

    def _what_would_decide(self) -> str:
        if self.noise.near_tie > COARSEST_NEAR_TIE:
            return "Score on a fresh server with no drafter, or with another attention back end."
        if self._only_allowed > self.tokens / 2:
            return "Record more answers with no fixed seed, at a temperature of 0 or above 0.3."
        return "Record more answers, or raise --limit, and audit again."

    def _could_have_seen(self) -> list[str]:
        margin = _CLEAR_NEAR_TIES * self.noise.near_tie
        # With no case among n, a rate of 3/n is ruled out with 95% confidence.
        sizes = [
            f"1 token in {self.tokens // 3:,} that lies outside what its request allows, by "
            f"{margin:.2g} or more in log-probability"
        ]
        for test, event in (
            (self._likelihood, "the target's favourite is sampled"),
            (self._drafts, "a draft is kept"),
        ):
            if test.variance >= _LEAST_VARIANCE:
                points = math.ceil(100 * test.smallest_shift_seen())
                sizes.append(f"a change of {points} percentage points in how often {event}")
        return sizes


def _suspect(answer: AuditedAnswer, index: int, score: TokenScore) -> SuspectToken:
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
