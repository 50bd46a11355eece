"""One answer's tokens so far, and the rounds that its next ones make."""

import codecs
import math
from collections.abc import Sequence
from typing import NamedTuple

from specview.engine.vllm.probe.messages import TOP, CountedRound, Drafts
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.model.events import Alternative, Round
from specview.sessions.model.settings import Sampling

_LOWEST_PROBABILITY_SHOWN = 0.001
_REPLACEMENT = "\ufffd"


class _TargetView(NamedTuple):
    """The target's probabilities in one round."""

    draft_probs: tuple[float | None, ...] = ()  # of each drafted token
    token_prob: float | None = None  # of the target's own token
    top: tuple[tuple[Alternative, ...], ...] = ()  # its likeliest tokens at each position


class Transcript:
    """An answer's tokens. It outlives a restart, even one in the middle of a character."""

    def __init__(self, request: int, sampling: Sampling) -> None:
        self.request = request
        self.sampling = sampling
        self.kept: list[int] = []
        self._unfinished = b""  # the first bytes of a character that the next token completes

    def append(self, vocabulary: Vocabulary, tokens: Sequence[int]) -> list[str]:
        """Adds tokens to the answer, and returns their texts if there is a vocabulary."""
        self.kept += tokens
        if not vocabulary:
            return []
        texts, self._unfinished = _decode(vocabulary, tokens, self._unfinished)
        return texts

    def exact_round(
        self,
        counted: CountedRound,
        drafts: Drafts | None,
        vocabulary: Vocabulary,
        t: float,
        segment: int,
        seconds: float | None,
    ) -> Round:
        """Adds a round that the scheduler counted. Its rejected tokens come only from `drafts`."""
        emitted = counted.emitted
        accepted = len(emitted) - 1
        token = emitted[-1]
        verified = max(counted.verified, accepted)
        drafted = max(counted.drafted, verified)

        draft = _workers_draft(drafts, counted, drafted)
        target = _TargetView()
        if draft is None:
            draft = emitted[:-1]
        elif drafts:
            target = _target_view(drafts, counted, drafted, verified, vocabulary)

        self.kept += emitted[: counted.kept]
        accepted_texts, unfinished = _decode(vocabulary, draft[:accepted], self._unfinished)
        # The rejected tokens and the target's own token both continue from the accepted ones.
        rejected_texts = _decode_rejected(vocabulary, draft[accepted:], unfinished)
        (token_text,), self._unfinished = _decode(vocabulary, [token], unfinished)

        special = [at for at, draft_id in enumerate(draft) if draft_id in vocabulary.special]
        if token in vocabulary.special:
            special.append(drafted)
        return Round(
            t,
            self.request,
            segment,
            drafted=drafted,
            accepted=accepted,
            unverified=drafted - verified,
            cut=len(emitted) - counted.kept,
            seconds=seconds,
            draft_ids=tuple(draft),
            draft_text=(*accepted_texts, *rejected_texts),
            token_id=token,
            token_text=token_text,
            special=tuple(special),
            target_probs=target.draft_probs,
            token_prob=target.token_prob,
            target_top=target.top,
            empty_draft=counted.had_slots and not drafted,
        )


def _workers_draft(drafts: Drafts | None, counted: CountedRound, drafted: int) -> list[int] | None:
    """The round's whole draft, or None where the worker's report disagrees with the scheduler's."""
    draft = []
    if drafts and counted.place < len(drafts.drafts):
        draft = drafts.drafts[counted.place][:drafted]
    if len(draft) < drafted or min(draft, default=0) < 0:  # a short draft is padded with -1
        return None
    accepted_ids = counted.emitted[:-1]
    return draft if draft[: len(accepted_ids)] == accepted_ids else None


def _target_view(
    drafts: Drafts, counted: CountedRound, drafted: int, verified: int, vocabulary: Vocabulary
) -> _TargetView:
    """Reads a request's rows: one for each verified token, and one for the bonus token."""
    if counted.place >= len(drafts.first_rows) or len(drafts.top_ids) != len(drafts.top_probs):
        return _TargetView()
    first_row = drafts.first_rows[counted.place]
    bonus_row = first_row + verified
    if bonus_row >= min(len(drafts.draft_probs), len(drafts.top_ids) // TOP):
        return _TargetView()

    draft_probs = [_valid_probability(p) for p in drafts.draft_probs[first_row:bonus_row]]
    draft_probs += [None] * (drafted - verified)
    top = _top_choices(drafts, first_row, verified + 1, vocabulary)
    token_prob = None
    if top:
        accepted = len(counted.emitted) - 1
        for alternative in top[accepted]:
            if alternative.token_id == counted.emitted[-1]:
                token_prob = alternative.probability
    return _TargetView(tuple(draft_probs), token_prob, top)


def _valid_probability(p: float) -> float | None:
    return p if 0 <= p <= 1 else None


def _top_choices(
    drafts: Drafts, first_row: int, rows: int, vocabulary: Vocabulary
) -> tuple[tuple[Alternative, ...], ...]:
    """Each row's likeliest token, and the runners-up that are likely enough to show."""
    span = slice(first_row * TOP, (first_row + rows) * TOP)
    ids = drafts.top_ids[span]
    probs = drafts.top_probs[span]
    if math.isnan(sum(probs)) or min(probs) < 0 or max(probs) > 1 or min(ids) < 0:
        return ()
    alternatives = tuple(map(Alternative, ids, map(vocabulary.text_of, ids), probs))
    top = []
    for start in range(0, len(alternatives), TOP):
        end = start + TOP
        while end > start + 1 and probs[end - 1] < _LOWEST_PROBABILITY_SHOWN:
            end -= 1
        top.append(alternatives[start:end])
    return tuple(top)


def _decode(
    vocabulary: Vocabulary, tokens: Sequence[int], unfinished: bytes
) -> tuple[list[str], bytes]:
    """Returns each token's text, and the bytes left over. A split character goes to its end."""
    texts = []
    for token in tokens:
        text = vocabulary.text_of(token)
        if unfinished or token not in vocabulary.whole_texts:
            data = unfinished + vocabulary.bytes_of(token)
            text, used = codecs.utf_8_decode(data, "replace", False)
            unfinished = data[used:]
        texts.append(text)
    return texts, unfinished


def _decode_rejected(vocabulary: Vocabulary, tokens: Sequence[int], unfinished: bytes) -> list[str]:
    """A character that the draft never finishes is marked on the token that began it."""
    texts, left_over = _decode(vocabulary, tokens, unfinished)
    for at, token in enumerate(tokens):
        own_text = vocabulary.whole_texts.get(token)
        if own_text is not None and texts[at] != own_text:
            texts[at] = own_text
            if at > 0:
                texts[at - 1] += _REPLACEMENT
    if left_over and texts:
        texts[-1] += _REPLACEMENT
    return texts
