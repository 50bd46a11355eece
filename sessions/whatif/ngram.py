"""N-gram drafting: find the text's last few tokens earlier in it, and copy what followed."""

from collections.abc import Sequence
from dataclasses import dataclass

from specview.sessions.whatif.answers import RecordedAnswer
from specview.sessions.whatif.guesses import Guesses
from specview.sessions.whatif.pairs import pair_ends

Match = tuple[int, int]  # its length, and where its earlier occurrence ends
NO_MATCH = (0, 0)
_ALWAYS_INDEXED = (2, 3, 6)  # between indexed lengths the text is searched, which is slower


@dataclass(frozen=True)
class Ngram:
    shortest: int
    longest: int
    latest: bool = True  # of equally long matches; else the earliest
    padded: bool = True  # a missing or short draft is filled with the text's last token

    def __call__(self, answer: RecordedAnswer, ks: Sequence[int]) -> dict[int, Guesses]:
        text = answer.with_prompt()
        drafts = self.drafts(text, self.matches(text, len(answer.tokens)), max(ks))
        return dict.fromkeys(ks, Guesses(answer.tokens, drafts))

    def drafts(self, text: str, matches: list[Match], k: int) -> list[str]:
        places = enumerate(matches, len(text) - len(matches))
        drafts = [text[end : min(end + k, at)] if end else "" for at, (_, end) in places]
        if self.padded:
            before = text[-len(matches) - 1 :].rjust(len(matches) + 1)
            return [draft.ljust(k, last) for draft, last in zip(drafts, before, strict=False)]
        return drafts

    def matches(self, text: str, count: int) -> list[Match]:
        """For each of the text's last `count` places, the best match of what precedes it."""
        lengths = {self.shortest, self.longest, *_ALWAYS_INDEXED}
        lengths = {n for n in lengths if self.shortest <= n <= self.longest}
        first, best = len(text) - count, [NO_MATCH] * count
        earlier = pair_ends(text, first)
        for n in sorted(lengths - {1}):
            ends, earlier = self._occurrences(text, n, first, earlier)
            best = [(n, end) if end else found for end, found in zip(ends, best, strict=True)]
        if self.shortest == 1:
            for place, (n, _) in enumerate(best):
                if not n:
                    best[place] = self._of_one_token(text, first + place)
        if len(lengths) <= self.longest - self.shortest:
            found = NO_MATCH
            for place, (n, _) in enumerate(best):
                if n and n < self.longest and n + 1 not in lengths:
                    best[place] = self._longer(text, first + place, best[place], found)
                found = best[place]
        return best

    def _of_one_token(self, text: str, at: int) -> Match:
        if at < 2:
            return NO_MATCH
        search = text.rfind if self.latest else text.find
        start = search(text[at - 1], 0, at - 1)
        return (1, start + 1) if start >= 0 else NO_MATCH

    def _occurrences(
        self, text: str, n: int, first: int, earlier: Sequence[int]
    ) -> tuple[list[int], list[int]]:
        """For each place from `first` on, where the n tokens before it ended earlier, or 0.

        Before `first` it tries only the ends in `earlier`, and returns those that matched: no
        other can be the end of a longer match.
        """
        places = range(max(first, n), len(text))
        grams = [text[end - n : end] for end in places]
        wanted = set(grams)
        matched = [end for end in earlier if text[end - n : end] in wanted]
        seen = {text[end - n : end]: end for end in (matched if self.latest else matched[::-1])}
        found = [0] * (len(text) - first - len(places))
        for gram, at in zip(grams, places, strict=True):
            found.append(end := seen.get(gram, 0))
            if self.latest or not end:
                seen[gram] = at
        return found, matched

    def _longer(self, text: str, at: int, match: Match, previous: Match) -> Match:
        """A match is at most one token longer than the previous place's, and mostly just that."""
        length, end = previous
        if 0 < length < self.longest and text[end] == text[at - 1]:
            return length + 1, end + 1
        (length, end), search = match, text.rfind if self.latest else text.find
        while length < min(self.longest, at):
            if end > length and text[end - length - 1] == text[at - length - 1]:
                length += 1
                continue
            start = search(text[at - length - 1 : at], 0, end if self.latest else at - 1)
            if start < 0:
                break
            length, end = length + 1, start + length + 1
        return length, end
