"""Runs an audit's four tests on scored answers, and gives its verdict."""

import math
from collections.abc import Sequence

from specview.sessions.audit.answers import AuditedAnswer, AuditedToken
from specview.sessions.audit.noise import (
    COARSEST_NEAR_TIE,
    SPREADS_IN_A_NEAR_TIE,
    RoundingNoise,
    chance_by_rounding,
)
from specview.sessions.audit.places import TokenPlace
from specview.sessions.audit.result import AuditResult, SuspectToken
from specview.sessions.audit.scores import SampledPosition, SamplingRules, TokenScore
from specview.sessions.audit.token_tests import (
    CLEAR_NEAR_TIES,
    FrequencyTest,
    RarityTest,
    suspect_at,
)
from specview.sessions.model.events import AuditVerdict
from specview.sessions.model.tokens import Fate
from specview.sessions.text.figures import plural

FEWEST_TOKENS = 200
_DOUBT = 20  # with this much, a test has not failed, and the server is not called sound
# Noise with a mean of zero still shifts the mean log-odds, by up to its variance. The tests of
# frequency allow for that shift and for this one, or a long enough audit would find rounding.
_LEAST_SHIFT = 0.03
_LARGEST_SHIFT = 1.0  # past this, as at a temperature near 0, frequencies are not tested
_LEAST_VARIANCE = 15  # with less, a test of frequency could have seen next to nothing


class Auditor:
    """Folds scored answers into a verdict, in constant memory. It may be asked at any time."""

    def __init__(self, noise: RoundingNoise) -> None:
        self.noise = noise
        self._impossible = RarityTest("impossible_token")
        self._unlikely = RarityTest("unlikely_token")
        self._likelihood = FrequencyTest("likelihood")
        self._drafts = FrequencyTest("drafts_kept")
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
            token = answer.tokens[index]
            score = scores[index]
            context = len(answer.prompt_ids) + index
            # The first token comes from the prefill, and so cannot vouch for a decode step.
            is_plain = token.fate is Fate.PLAIN and index > 0
            place = TokenPlace.of(is_plain, answer.batch, context, answer.kind, token.setting)
            position = None if rules.is_greedy else SampledPosition(score, rules, near_tie)
            excess = position.excess() if position else score.margin
            self._impossible.add(chance_by_rounding(excess, near_tie), place, answer, index, score)
            if excess > self._largest_excess:
                self._largest_excess = excess
                self._furthest_outside = suspect_at(answer, index, score)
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
        verdict: AuditVerdict
        if faults:
            verdict = "faulty"
            reason = faults[0].message
        elif reason := self._why_not_sound():
            verdict = "undecided"
        else:
            verdict = "sound"
            reason = f"The target could have written all {self.tokens:,} tokens that were tested."
        return AuditResult(
            verdict,
            reason,
            self.tokens,
            self.noise.near_tie,
            next_step=self._what_would_decide() if verdict == "undecided" else "",
            faults=faults,
            could_have_seen=self._could_have_seen() if verdict == "sound" else [],
            suspect=None if faults else self._suspect_token(),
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
        """Tests how often the favourite and the draft come, among the tokens of the core.

        The core is the tokens that the sampling allows however the server rounded.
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
        """The token furthest outside, if it is clearly so by the latest estimate of a near-tie."""
        if self._largest_excess > CLEAR_NEAR_TIES * self.noise.near_tie:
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
        margin = CLEAR_NEAR_TIES * self.noise.near_tie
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
