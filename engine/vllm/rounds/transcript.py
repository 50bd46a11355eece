"""One answer's tokens so far, and the rounds that its next ones make."""

import codecs
import math
from collections.abc import Sequence

from specview.engine.vllm.probe.messages import TOP, Counted, Drafts
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.model.events import Alternative, Round
from specview.sessions.model.settings import Sampling

_WORTH_SHOWING = 0.001


class Transcript:
    """Outlives a restart, so a character may start under one engine and end under the next."""

    def __init__(self, request: int, sampling: Sampling) -> None:
        self.request = request
        self.sampling = sampling
        self.kept: list[int] = []
        self._unfinished = b""  # the start of a character

    def exact(
        self,
        counted: Counted,
        drafts: Drafts | None,
        vocabulary: Vocabulary,
        t: float,
        segment: int,
        seconds: float | None,
    ) -> Round:
        """From the scheduler's count. Without `drafts`, only the accepted tokens are known."""
        emitted, place, kept = counted.emitted, counted.place, counted.kept
        accepted, token = len(emitted) - 1, emitted[-1]
        verified = max(counted.verified, accepted)
        drafted = max(counted.drafted, verified)
        draft = drafts.drafts[place][:drafted] if drafts and place < len(drafts.drafts) else []
        if len(draft) < drafted or draft[:accepted] != emitted[:-1] or (draft and min(draft) < 0):
            draft, drafts = emitted[:-1], None
        texts, token_text, special = self.spell(vocabulary, draft, emitted, kept)
        probs: tuple[float | None, ...] = ()
        top: tuple[tuple[Alternative, ...], ...] = ()
        token_prob = None
        if drafts and place < len(drafts.first_rows):
            first = drafts.first_rows[place]
            rows = min(len(drafts.draft_probs), len(drafts.top_ids) // TOP)
            if first + verified < rows and len(drafts.top_ids) == len(drafts.top_probs):
                judged = drafts.draft_probs[first : first + verified]
                probs = tuple([p if 0 <= p <= 1 else None for p in judged])
                probs += (None,) * (drafted - verified)
                top = _top(drafts, first, verified + 1, vocabulary)
                for alternative in top[accepted] if top else ():
                    if alternative.token_id == token:
                        token_prob = alternative.probability
        return Round(
            t,
            self.request,
            segment,
            drafted=drafted,
            accepted=accepted,
            unverified=drafted - verified,
            cut=len(emitted) - kept,
            seconds=seconds,
            draft_ids=tuple(draft),
            draft_text=texts,
            token_id=token,
            token_text=token_text,
            special=(*special, drafted) if token in vocabulary.special else special,
            target_probs=probs,
            token_prob=token_prob,
            target_top=top,
            empty_draft=counted.had_slots and not drafted,
        )

    def spell(
        self, vocabulary: Vocabulary, draft: Sequence[int], emitted: Sequence[int], kept: int
    ) -> tuple[tuple[str, ...], str, tuple[int, ...]]:
        """Keeps tokens. Returns the draft's texts, the target's, and the draft's special places."""
        self.kept += emitted[:kept]
        token, whole = emitted[-1], vocabulary.whole
        special: tuple[int, ...] = ()
        if not vocabulary.special.isdisjoint(draft):
            special = tuple(at for at, each in enumerate(draft) if each in vocabulary.special)
        if not self._unfinished:
            try:
                return tuple([whole[each] for each in draft]), whole[token], special
            except KeyError:
                pass
        accepted = len(emitted) - 1
        texts, fork = _spell(vocabulary, draft[:accepted], self._unfinished)
        refused, rest = _spell(vocabulary, draft[accepted:], fork)
        # A character that is never finished shows on the token that began it.
        for at, each in enumerate(draft[accepted:]):
            if each in whole and refused[at] != whole[each]:
                refused[at] = whole[each]
                if at:
                    refused[at - 1] += "\ufffd"
        if rest and refused:
            refused[-1] += "\ufffd"
        (text,), self._unfinished = _spell(vocabulary, [token], fork)
        return (*texts, *refused), text, special

    def append(self, vocabulary: Vocabulary, tokens: Sequence[int]) -> list[str]:
        """Adds tokens to the answer, and returns the text of each."""
        self.kept += tokens
        if not vocabulary:
            return []
        texts, self._unfinished = _spell(vocabulary, tokens, self._unfinished)
        return texts


def _spell(
    vocabulary: Vocabulary, tokens: Sequence[int], unfinished: bytes
) -> tuple[list[str], bytes]:
    texts = []
    for token in tokens:
        text = vocabulary.text_of(token)
        if unfinished or token not in vocabulary.whole:
            data = unfinished + vocabulary.bytes_of(token)
            text, used = codecs.utf_8_decode(data, "replace", False)
            unfinished = data[used:]
        texts.append(text)
    return texts, unfinished


def _top(
    drafts: Drafts, first: int, rows: int, vocabulary: Vocabulary
) -> tuple[tuple[Alternative, ...], ...]:
    """For each row, the likeliest token and those after it that have a chance."""
    span = slice(first * TOP, (first + rows) * TOP)
    ids, probs = drafts.top_ids[span], drafts.top_probs[span]
    if math.isnan(sum(probs)) or min(probs) < 0 or max(probs) > 1 or min(ids) < 0:
        return ()
    try:
        texts = list(map(vocabulary.whole.__getitem__, ids))
    except KeyError:
        texts = list(map(vocabulary.text_of, ids))
    flat, top = tuple(map(Alternative, ids, texts, probs)), []
    for start in range(0, len(flat), TOP):
        end = start + TOP
        while end > start + 1 and probs[end - 1] < _WORTH_SHOWING:
            end -= 1
        top.append(flat[start:end])
    return tuple(top)
