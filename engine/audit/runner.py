"""Scores answers one after another, and hands them to the tests."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

from specview.engine.audit.scorers import MOST_LOGPROBS, Scorer
from specview.sessions.audit.answers import AnswerSelection, AuditedAnswer
from specview.sessions.audit.auditor import Auditor
from specview.sessions.audit.noise import RoundingNoise
from specview.sessions.audit.result import AuditResult
from specview.sessions.audit.scores import SamplingRules, TokenScore
from specview.sessions.errors import SpecviewError

_LOGPROBS_IF_GREEDY = 4
_LOGPROBS_IF_SAMPLED = 20  # vLLM's default limit
_ANSWERS_DECODED = 2
_TOKENS_DECODED = 32
_ANSWERS_SCORED_AGAIN = 4
_TOKENS_PAST_THE_PROOF = 1000  # scored after a fault is proved, to show where it lies
_FEWEST_WORDS_COMPARED = 8


class AuditRun:
    """One audit. Its `result` stands at any time, also after `run` was interrupted."""

    def __init__(self, scorer: Scorer, answers: AnswerSelection, least_near_tie: float) -> None:
        self._scorer = scorer
        self._answers = answers
        self._noise = RoundingNoise(least_near_tie)
        self._auditor = Auditor(self._noise)
        self._scored_again = 0

    @property
    def result(self) -> AuditResult:
        result = self._auditor.result()
        not_scored = self._answers.testable - result.tokens
        return replace(result, left_out=dict(self._answers.left_out), not_scored=not_scored)

    def learn_from_baseline(self, answer: AuditedAnswer) -> None:
        """Estimates rounding noise from an answer that a server with no drafter gave."""
        self._auditor.learn_from_plain_tokens(answer, self._score(answer))

    def learn_from_decoding(self) -> None:
        """Has the scorer write a few tokens, and then score them.

        An answer was made in decode steps and is scored in a prefill, which rounds differently.
        """
        for answer in islice(self._answers, _ANSWERS_DECODED):
            count = min(_TOKENS_DECODED, len(answer.tokens))  # so that the context has room
            prompt = answer.prompt_ids
            decoded = self._scorer.decode_greedily(prompt, count, _LOGPROBS_IF_GREEDY)
            ids = [*prompt, *(score.token for score in decoded)]
            self._noise.compare(decoded, self._scorer.score(ids, len(prompt), _LOGPROBS_IF_GREEDY))

    def run(self, on_answer: Callable[[int], None], *, stop_early: bool = True) -> None:
        """`on_answer` gets the number of tokens that have been tested, and may raise to stop."""
        auditor = self._auditor
        proved_at = None
        for answer in self._answers:
            scores = self._score(answer)
            self._score_suspects_again(answer, scores)
            auditor.add(answer, scores)
            on_answer(auditor.tokens)
            if stop_early and auditor.found_fault:
                proved_at = proved_at or auditor.tokens
                if auditor.tokens >= proved_at + _TOKENS_PAST_THE_PROOF:
                    return

    def _score(self, answer: AuditedAnswer, tokens: int | None = None) -> list[TokenScore]:
        start = len(answer.prompt_ids)
        ids = answer.ids[: start + tokens] if tokens else answer.ids
        scores = self._scorer.score(ids, start, _logprobs_for(answer.rules))
        _require_same_tokenizer(answer, scores)
        return scores

    def _score_suspects_again(self, answer: AuditedAnswer, scores: list[TokenScore]) -> None:
        """Measures rounding noise by scoring the answer again, cut after its last suspect token.

        The shorter text gives tensors of another shape, so the kernels round differently.
        """
        if self._scored_again < _ANSWERS_SCORED_AGAIN:
            last = self._auditor.last_suspect(answer, scores)
            if last is not None:
                self._scored_again += 1
                self._noise.compare(scores, self._score(answer, last + 1))


def _logprobs_for(rules: SamplingRules) -> int:
    if rules.is_greedy:
        return _LOGPROBS_IF_GREEDY
    if _LOGPROBS_IF_SAMPLED < rules.top_k <= MOST_LOGPROBS:
        return rules.top_k
    return _LOGPROBS_IF_SAMPLED


def _require_same_tokenizer(answer: AuditedAnswer, scores: Sequence[TokenScore]) -> None:
    """Compares only whole words: a piece of a character is spelled in several ways."""
    compared = 0
    differing = 0
    for token, score in zip(answer.tokens, scores, strict=False):
        word = token.text.strip()
        if word.isascii() and word.isalnum() and score.text:
            compared += 1
            differing += word != score.text.strip()
    if compared >= _FEWEST_WORDS_COMPARED and differing > compared / 2:
        raise SpecviewError(
            "The scorer has another tokenizer than the recorded server: it spells "
            f"{differing} of {compared} tokens of request {answer.request} differently.",
            "Score with the recorded model and its tokenizer.",
        )
