"""One answer's tokens so far, and the text of the next ones."""

import codecs
from collections.abc import Iterator, Sequence

from specview.engine.api.completions import estimate_rounds, share_out
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.events import Round
from specview.sessions.settings import Sampling


class Transcript:
    """Outlives a restart, so a character may start under one engine and end under the next."""

    def __init__(self, request: int, sampling: Sampling) -> None:
        self.request = request
        self.sampling = sampling
        self.kept: list[int] = []
        self._unfinished = b""  # the start of a character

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

    def estimate(
        self,
        vocabulary: Vocabulary,
        tokens: Sequence[int],
        k: int,
        t: float,
        segment: int,
        seconds: float | None,
        text: str = "",
    ) -> Iterator[Round]:
        """Keeps tokens that came together. The server's `text` stands in for a vocabulary."""
        self.kept += tokens
        if vocabulary:
            texts, self._unfinished = _spell(vocabulary, tokens, self._unfinished)
        else:
            texts = share_out(text, [""] * len(tokens))
        special = vocabulary.special
        return estimate_rounds(t, self.request, segment, tokens, texts, k, seconds, special)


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
