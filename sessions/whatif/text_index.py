"""Finds where the n-grams of an answer occurred before, in its prompt or earlier in itself.

Only the n-grams that the answer has are looked up, and each length once for all the drafters.
"""

from specview.sessions.whatif.answers import RecordedAnswer
from specview.sessions.whatif.prompt_index import PromptIndex


class TextIndex:
    """A prompt and its answer. A place is an index in the answer, and an end is one in `text`."""

    def __init__(self, answer: RecordedAnswer, prompt: PromptIndex) -> None:
        """Moves `prompt` on to this answer's."""
        prompt.move_to(answer.prompt_ids)
        self.answer = answer
        self.answer_start = len(prompt.text)
        self.text = prompt.text + answer.tokens
        self._new_ids = set(map(ord, answer.tokens)) - prompt.ids_seen
        # For each n so far, the ends in the prompt of the n-grams that precede some place.
        # The pairs that may do so stand first, under 1.
        ends = prompt.possible_ends(prompt.text[-2:] + answer.tokens)
        self._prompt_ends = {1: ends[:-1]}  # the last is the answer's own first place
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
        start = self.answer_start if ord(token) in self._new_ids else 0
        search = self.text.rfind if latest else self.text.find
        return search(token, start, at) + 1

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
        earlier_ends = [0] * (len(self.answer.tokens) - len(ngrams))  # too near the text's start
        for ngram, end in zip(ngrams, answer_ends, strict=True):
            earlier_end = end_of.get(ngram, 0)
            earlier_ends.append(earlier_end)
            if latest or not earlier_end:
                end_of[ngram] = end
        return earlier_ends
