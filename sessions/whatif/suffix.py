"""Suffix drafting, as vLLM's SuffixSpeculator does it from 0.34 on.

It copies after the longest match in the request's own text, unless an earlier answer has a longer
one. Those are found through a small hash table, and vote on the draft.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specview.sessions.whatif.answers import RecordedAnswer, as_string
from specview.sessions.whatif.guesses import Guesses
from specview.sessions.whatif.ngram import Ngram

DEPTH = 24
MEMORY_TOKENS = 1 << 20
_KEY_LENGTHS = (2, 4)
_SLOTS = 8  # in a bucket: an answer takes the one of its number, and its last place wins
_PROMPT_TOKENS_KEPT = 3
_MULTIPLIER = 0x9E3779B97F4A7C15


class _Occurrence(NamedTuple):
    """In an earlier answer. The newest is the greatest."""

    written: int  # the tokens remembered before that answer
    at: int
    text: str


class _Chain(NamedTuple):
    match: int
    voters: int
    tokens: str
    votes: list[int]


class Suffix:
    def __init__(
        self, depth: int = DEPTH, memory: int = MEMORY_TOKENS, *, padded: bool = True
    ) -> None:
        """Without padding, a draft is no longer than its match, as before 0.34."""
        self._own = Ngram(1, depth, padded=padded)
        self._memory = memory if depth > 1 else 0
        self._mask = (1 << (max(16, memory // 4) - 1).bit_length()) - 1
        self._buckets: dict[int, dict[int, _Occurrence]] = {}
        self._remembered = self._written = 0
        self._running: list[tuple[float, str]] = []  # answers not yet ended, with their texts
        self.overlapped = False  # an answer ended while another ran, which is not replayed

    def __call__(self, answer: RecordedAnswer, ks: Sequence[int]) -> dict[int, Guesses]:
        self.hear(answer)
        text, count, widest = answer.with_prompt(), len(answer.tokens), max(ks)
        matches = self._own.matches(text, count)
        own = self._own.drafts(text, matches, widest)
        if not self._own.padded:
            own = [draft[:length] for draft, (length, _) in zip(own, matches, strict=True)]
        drafts = {k: own.copy() for k in ks}
        for place in range(1, count) if self._buckets else ():
            at, to_beat = len(text) - count + place, matches[place][0]
            chains = self._chains(text[max(at - self._own.longest, 0) : at], to_beat, widest)
            for k in ks if chains else ():
                best = chains[0] if len(chains) == 1 else max(chains, key=lambda c: _score(c, k))
                if best.match > to_beat:
                    padded = best.tokens.ljust(widest, text[at - 1])
                    drafts[k][place] = padded if self._own.padded else best.tokens[: best.match]
        guesses: dict[int, Guesses] = {}
        for k in ks:
            same = (earlier for earlier in guesses.values() if earlier.drafts == drafts[k])
            guesses[k] = next(same, None) or Guesses(answer.tokens, drafts[k])
        return guesses

    def hear(self, answer: RecordedAnswer) -> None:
        """The answer starts. It is remembered once it has ended."""
        self._remember_until(answer.request.outline.t)
        if self._memory:
            header = as_string(answer.prompt_ids[-_PROMPT_TOKENS_KEPT:])
            self._running.append((answer.ended, header + answer.tokens))

    def _remember_until(self, t: float) -> None:
        self._running.sort()
        while self._running and self._running[0][0] <= t:
            _, text = self._running.pop(0)
            text, slot = text[1 - self._memory :], self._remembered % _SLOTS
            for at in range(_KEY_LENGTHS[0], len(text)):
                place = _Occurrence(self._written, at, text)
                for _, bucket in self._buckets_of(text[max(at - _KEY_LENGTHS[-1], 0) : at]):
                    self._buckets.setdefault(bucket, {})[slot] = place
            self._remembered += 1
            self._written += len(text) + 1
        self.overlapped |= bool(self._running)

    def _buckets_of(self, tail: str) -> Iterator[tuple[int, int]]:
        mixed = 0
        for length, token in enumerate(reversed(tail[-_KEY_LENGTHS[-1] :]), 1):
            mixed = (mixed ^ ord(token)) * _MULTIPLIER & (2**64 - 1)
            if length in _KEY_LENGTHS:
                yield length, ((mixed >> 29 ^ mixed) & self._mask) * 8 + length

    def _chains(self, tail: str, to_beat: int, k: int) -> list[_Chain]:
        """One for each length of match, if any is longer than `to_beat`."""
        if to_beat >= len(tail):
            return []
        oldest = self._written - self._memory
        places = {
            place
            for length, bucket in self._buckets_of(tail)
            for place in self._buckets.get(bucket, {}).values()
            if place.text.endswith(tail[-length:], 0, place.at)
            and place.written + place.at > oldest
        }
        if not any(place.text.endswith(tail[-to_beat - 1 :], 0, place.at) for place in places):
            return []
        found = [(_match(place, tail), place) for place in sorted(places, reverse=True)]
        return [
            _voted(match, [p.text[p.at : p.at + k] for length, p in found if length >= match])
            for match in {length for length, _ in found}
        ]


def _match(place: _Occurrence, tail: str) -> int:
    if place.text.endswith(tail, 0, place.at):
        return len(tail)
    length = 0
    while length < place.at and place.text[place.at - 1 - length] == tail[-1 - length]:
        length += 1
    return length


def _voted(match: int, drafts: list[str]) -> _Chain:
    """Token by token, among those that agreed so far. The newest comes first, and wins ties."""
    voters, tokens, votes = len(drafts), "", list[int]()
    while len(set(drafts)) > 1:
        at = len(tokens)
        [(token, count)] = Counter(draft[at] for draft in drafts if draft[at:]).most_common(1)
        tokens, drafts = tokens + token, [draft for draft in drafts if draft[at : at + 1] == token]
        votes.append(count)
    return _Chain(match, voters, drafts[0], votes + [len(drafts)] * (len(drafts[0]) - len(tokens)))


def _score(chain: _Chain, k: int) -> tuple[float, int]:
    return sum(chain.votes[:k]) / chain.voters, chain.match
