"""Suffix drafting, as vLLM's SuffixSpeculator does it from 0.34 on.

It copies after the longest match in the request's own text, unless an earlier answer has a longer
one. The earlier answers that match then vote on the draft.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specview.sessions.whatif.answers import RecordedAnswer, as_string
from specview.sessions.whatif.guesses import Guesses
from specview.sessions.whatif.ngram import CopiedDrafts, Ngram
from specview.sessions.whatif.suffix_corpus import Key, Occurrence, SuffixCorpus
from specview.sessions.whatif.text_index import TextIndex

DEPTH = 24
MEMORY_TOKENS = 1 << 20
_PROMPT_TOKENS_KEPT = 3  # the corpus has these before each answer


class _RunningAnswer(NamedTuple):
    """An answer that has started, and enters the corpus when it ends."""

    ends: float
    text: str
    keys: list[Key]


class _Chain(NamedTuple):
    """The draft that was voted for by the occurrences with a match of at least some length."""

    match_length: int
    voters: int
    tokens: str
    votes: list[int]  # for each token

    def score(self, k: int) -> tuple[float, int]:
        return sum(self.votes[:k]) / self.voters, self.match_length


class Suffix:
    """Guesses as the suffix drafter does. It must be given the answers in their order."""

    def __init__(
        self, depth: int = DEPTH, memory: int = MEMORY_TOKENS, *, padded: bool = True
    ) -> None:
        """Without padding, a draft is no longer than its match, as before 0.34."""
        self._depth = depth
        self._padded = padded
        self._own_text = Ngram(1, depth, padded=padded)
        self._corpus = SuffixCorpus(memory) if memory and depth > 1 else None
        self._running: list[_RunningAnswer] = []
        self.overlapped = False  # an answer ended while another ran, which is not replayed

    def __call__(self, answer: RecordedAnswer, ks: Sequence[int]) -> dict[int, Guesses]:
        widest = max(ks)
        own = self._own_text.copied_drafts(answer, widest)
        own_drafts = own.drafts()
        if not self._padded:
            for place, length in enumerate(own.match_lengths):
                own_drafts[place] = own_drafts[place][:length]
        drafts = {k: own_drafts.copy() for k in ks}
        for place, tail, chains in self._chains_by_place(answer, own, widest):
            for k in ks:
                best = _best_chain(chains, k)
                if best.match_length <= own.match_lengths[place]:
                    continue
                if self._padded:
                    drafts[k][place] = best.tokens.ljust(widest, tail[-1])
                else:
                    drafts[k][place] = best.tokens[: best.match_length]
        guesses: dict[int, Guesses] = {}
        for k in ks:  # most often they all have the same drafts
            same = (earlier for earlier in guesses.values() if earlier.drafts == drafts[k])
            guesses[k] = next(same, None) or Guesses(answer.tokens, drafts[k])
        return guesses

    def search_ahead(self, index: TextIndex, k: int) -> None:
        """Searches an answer's own text now. Only that part does not depend on the order."""
        self._own_text.search_ahead(index, k)

    def hear(self, answer: RecordedAnswer) -> None:
        """Takes an answer that needs no drafts, since later ones may copy from it."""
        if self._corpus:
            header = as_string(answer.prompt_ids[-_PROMPT_TOKENS_KEPT:])
            self._start(self._corpus, answer, header)

    def _start(self, corpus: SuffixCorpus, answer: RecordedAnswer, header: str) -> _RunningAnswer:
        """Moves the answers that ended before this one began into the corpus."""
        self._running.sort()
        while self._running and self._running[0].ends <= answer.request.outline.t:
            ended = self._running.pop(0)
            corpus.add(ended.text, ended.keys)
        if self._running:
            self.overlapped = True
        text = header + answer.tokens
        self._running.append(_RunningAnswer(answer.ended, text, corpus.keys_of(text)))
        return self._running[-1]

    def _chains_by_place(
        self, answer: RecordedAnswer, own: CopiedDrafts, k: int
    ) -> Iterator[tuple[int, str, list[_Chain]]]:
        """Yields each place where an earlier answer has a longer match than the answer's own text.

        With it come the tokens before it, and a chain for each length of match.
        """
        if self._corpus is None:
            return
        header = own.prompt_end[-_PROMPT_TOKENS_KEPT:]
        running = self._start(self._corpus, answer, header)
        text = own.prompt_end + answer.tokens
        by_position = self._corpus.occurrences(running.text, running.keys, self._depth)
        for position, occurrences in by_position.items():
            place = position - len(header)
            if place < 1:  # the prefill gives the first token
                continue
            at = len(own.prompt_end) + place
            tail = text[max(at - self._depth, 0) : at]
            if _has_a_longer_match(occurrences, tail, own.match_lengths[place]):
                yield place, tail, _chains(occurrences, tail, k)


def _has_a_longer_match(occurrences: set[Occurrence], tail: str, length: int) -> bool:
    if length >= len(tail):
        return False
    longer = tail[-length - 1 :]
    return any(text.endswith(longer, 0, at) for _, at, text in occurrences)


def _chains(occurrences: set[Occurrence], tail: str, k: int) -> list[_Chain]:
    candidates = []  # each has its length of match and its draft, the newest first
    for _, at, text in sorted(occurrences, reverse=True):
        candidates.append((_match_length(text, at, tail), text[at : at + k]))
    chains = []
    for least in {length for length, _ in candidates}:
        drafts = [draft for length, draft in candidates if length >= least]
        chains.append(_voted(least, drafts))
    return chains


def _match_length(text: str, at: int, tail: str) -> int:
    """How many of the tail's last tokens the text has before `at`."""
    if text.endswith(tail, 0, at):
        return len(tail)
    length = 0
    while length < at and text[at - 1 - length] == tail[-1 - length]:
        length += 1
    return length


def _voted(match_length: int, drafts: list[str]) -> _Chain:
    """Each token is voted on by the drafts that agreed so far. The first draft wins ties."""
    voters = len(drafts)
    votes: list[int] = []
    while len(set(drafts)) > 1:
        at = len(votes)
        ballots = Counter([draft[at] for draft in drafts if len(draft) > at])
        token = max(ballots, key=ballots.__getitem__)
        drafts = [draft for draft in drafts if draft.startswith(token, at)]
        votes.append(len(drafts))
    tokens = drafts[0]
    votes += [len(drafts)] * (len(tokens) - len(votes))
    return _Chain(match_length, voters, tokens, votes)


def _best_chain(chains: list[_Chain], k: int) -> _Chain:
    if len(chains) == 1:
        return chains[0]
    return max(chains, key=lambda chain: chain.score(k))
