"""Finds where the n-grams of an answer occurred before, in its prompt or earlier in itself.

Only the n-grams that the answer has are looked up. An agent sends the same beginning again and
again, so a prompt is cut into blocks, and what each block holds is remembered between answers.
"""

from array import array
from functools import cached_property, lru_cache

from specview.sessions.whatif.answers import RecordedAnswer, as_string

BLOCK_TOKENS = 1024
_BLOCKS_KEPT = 200  # in at most 50 MB


class _PromptBlock:
    """A stretch of a prompt. Its last token is also the first of the next block."""

    def __init__(self, packed_ids: bytes) -> None:
        self.text = as_string(array("Q", packed_ids))
        self.pairs = _pairs_in(self.text)

    @cached_property
    def tokens(self) -> set[str]:
        return set(self.text)


_remembered_block = lru_cache(maxsize=_BLOCKS_KEPT)(_PromptBlock)


class TextIndex:
    """A prompt and its answer. A place is an index in the answer, and an end is one in `text`."""

    def __init__(self, prompt_ids: "array[int]", answer: str) -> None:
        self.answer = answer
        self.answer_start = len(prompt_ids)
        self._blocks = []
        # A prompt with more blocks than are kept would push out its own, so the rest has none.
        for start in range(0, len(prompt_ids) - BLOCK_TOKENS - 1, BLOCK_TOKENS)[:_BLOCKS_KEPT]:
            packed_ids = prompt_ids[start : start + BLOCK_TOKENS + 1].tobytes()
            self._blocks.append(_remembered_block(packed_ids))
        self._blocks_end = len(self._blocks) * BLOCK_TOKENS
        parts = [block.text[:BLOCK_TOKENS] for block in self._blocks]
        self.text = "".join([*parts, as_string(prompt_ids[self._blocks_end :]), answer])
        # For each n so far, the ends in the prompt of the n-grams that precede some place.
        self._prompt_ends = {2: self._ends_of_pairs()}
        self._earlier_ends: dict[tuple[int, bool], list[int]] = {}

    def earlier_ends(self, n: int, latest: bool) -> list[int]:
        """For each place, where the n tokens before it ended earlier, or 0. `n` is 2 or more."""
        if (n, latest) not in self._earlier_ends:
            self._earlier_ends[n, latest] = self._find_earlier_ends(n, latest)
        return self._earlier_ends[n, latest]

    def earlier_end_of_token(self, place: int, latest: bool) -> int:
        """Where the one token before that place ended earlier, or 0."""
        at = self.answer_start + place - 1
        if at < 1:
            return 0
        token = self.text[at]
        start = self._blocks_end if token in self._tokens_in_no_block else 0
        search = self.text.rfind if latest else self.text.find
        return search(token, start, at) + 1

    @cached_property
    def _tokens_in_no_block(self) -> set[str]:
        tokens = set(self.answer)
        for block in self._blocks:
            tokens = tokens - block.tokens  # `-=` would go through the block's, which are more
        return tokens

    def _ends_of_pairs(self) -> list[int]:
        text = self.text
        wanted = _pairs_in(text[max(self.answer_start - 2, 0) :])
        ends = []
        for number, block in enumerate(self._blocks):
            for pair in wanted & block.pairs:
                at = block.text.find(pair)
                while at >= 0:
                    ends.append(number * BLOCK_TOKENS + at + 2)
                    at = block.text.find(pair, at + 1)
        ends.sort()
        rest = range(self._blocks_end + 2, self.answer_start)
        return ends + [end for end in rest if text[end - 2 : end] in wanted]

    def _find_earlier_ends(self, n: int, latest: bool) -> list[int]:
        text = self.text
        answer_ends = range(max(self.answer_start, n), len(text))
        ngrams = [text[end - n : end] for end in answer_ends]
        if n not in self._prompt_ends:
            # Where an n-gram ends, a shorter one does too.
            shorter = max(length for length in self._prompt_ends if length < n)
            wanted = set(ngrams)
            candidates = self._prompt_ends[shorter]
            self._prompt_ends[n] = [end for end in candidates if text[end - n : end] in wanted]
        prompt_ends = self._prompt_ends[n] if latest else reversed(self._prompt_ends[n])
        end_of = {text[end - n : end]: end for end in prompt_ends}
        earlier_ends = [0] * (len(self.answer) - len(ngrams))  # these have fewer tokens before them
        for ngram, end in zip(ngrams, answer_ends, strict=True):
            earlier_end = end_of.get(ngram, 0)
            earlier_ends.append(earlier_end)
            if latest or not earlier_end:
                end_of[ngram] = end
        return earlier_ends


@lru_cache(maxsize=1)  # each drafter asks about the same answer in turn
def index_of(answer: RecordedAnswer) -> TextIndex:
    return TextIndex(answer.prompt_ids, answer.tokens)


def forget_indexes() -> None:
    """Frees the memory, once the prompts have been searched."""
    index_of.cache_clear()
    _remembered_block.cache_clear()


def _pairs_in(text: str) -> set[str]:
    return {text[at : at + 2] for at in range(len(text) - 1)}
