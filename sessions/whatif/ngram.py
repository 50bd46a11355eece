"""N-gram drafting: find the text's last few tokens earlier in it, and copy what followed."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from specview.sessions.whatif.answers import UNKNOWN_TOKEN, RecordedAnswer
from specview.sessions.whatif.guesses import Guesses
from specview.sessions.whatif.prompt_index import PromptIndex
from specview.sessions.whatif.text_index import TextIndex

Match = tuple[int, int]  # its length, and where its earlier occurrence ends
NO_MATCH = (0, 0)
LONGEST_MATCH = 64
_ALWAYS_INDEXED = (2, 3, 5)  # between indexed lengths the text is searched, which is slower


class CopiedDrafts(NamedTuple):
    """What an answer's own text gives at each of its places. It is small, as thousands may wait."""

    match_lengths: bytes
    joined_drafts: str
    prompt_end: str  # as much as any match can cover

    def drafts(self) -> list[str]:
        return self.joined_drafts.split(UNKNOWN_TOKEN)


class Ngram:
    """Guesses as the n-gram drafter does, with matches of `shortest` to `longest` tokens."""

    def __init__(
        self, shortest: int, longest: int, latest: bool = True, padded: bool = True
    ) -> None:
        self.shortest = shortest
        self.longest = longest
        self.latest = latest  # of equally long matches; else the earliest
        self.padded = padded  # a missing or short draft is filled with the text's last token
        self._indexed_lengths = []
        for length in range(max(shortest, 2), longest + 1):
            if length in (shortest, longest, *_ALWAYS_INDEXED):
                self._indexed_lengths.append(length)
        self._searched_ahead: dict[RecordedAnswer, CopiedDrafts] = {}

    def __call__(self, answer: RecordedAnswer, ks: Sequence[int]) -> dict[int, Guesses]:
        drafts = self.copied_drafts(answer, max(ks)).drafts()
        return dict.fromkeys(ks, Guesses(answer.tokens, drafts))

    def search_ahead(self, index: TextIndex, k: int) -> None:
        """Searches an answer's text now, and keeps the drafts until they are asked for."""
        self._searched_ahead[index.answer] = self._search(index, k)

    def copied_drafts(self, answer: RecordedAnswer, k: int) -> CopiedDrafts:
        if answer in self._searched_ahead:
            return self._searched_ahead.pop(answer)
        return self._search(TextIndex(answer, self._prompt_index), k)

    @cached_property
    def _prompt_index(self) -> PromptIndex:
        return PromptIndex()

    def _search(self, index: TextIndex, k: int) -> CopiedDrafts:
        text, start = index.text, index.answer_start
        matches = self._matches(index)
        drafts = []
        for at, (length, end) in enumerate(matches, start):
            draft = text[end : min(end + k, at)] if length else ""
            if self.padded and len(draft) < k:
                draft = draft.ljust(k, text[at - 1])
            drafts.append(draft)
        lengths = bytes([length for length, _ in matches])
        prompt_end = text[max(start - LONGEST_MATCH, 0) : start]
        return CopiedDrafts(lengths, UNKNOWN_TOKEN.join(drafts), prompt_end)

    def _matches(self, index: TextIndex) -> list[Match]:
        """For each place in the answer, the best match of the tokens before it."""
        matches = [NO_MATCH] * len(index.answer.tokens)
        for length in self._indexed_lengths:
            for place, end in enumerate(index.earlier_ends(length, self.latest)):
                if end:
                    matches[place] = length, end
        previous = NO_MATCH
        for place, (length, _) in enumerate(matches):
            if not length:
                if self.shortest == 1 and (end := index.earlier_end_of_token(place, self.latest)):
                    matches[place] = 1, end
            elif length < self.longest and length + 1 not in self._indexed_lengths:
                at = index.answer_start + place
                matches[place] = self._lengthened(index.text, at, matches[place], previous)
            previous = matches[place]
        return matches

    def _lengthened(self, text: str, at: int, match: Match, previous: Match) -> Match:
        """The longest match before `at`, given a shorter one and that of the previous place."""
        # A match is at most one token longer than the previous place's, and mostly just that.
        length, end = previous
        if 0 < length < self.longest and text[end] == text[at - 1]:
            return length + 1, end + 1
        length, end = match
        while length < min(self.longest, at):
            if end > length and text[end - length - 1] == text[at - length - 1]:
                length += 1
                continue
            longer = text[at - length - 1 : at]
            start = text.rfind(longer, 0, end) if self.latest else text.find(longer, 0, at - 1)
            if start < 0:
                break
            length += 1
            end = start + length
        return length, end
