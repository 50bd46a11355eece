"""Finds where a long prompt has the pairs of tokens that its answer has.

Only there can a match of two or more tokens end. An agent sends the same beginning again and
again, so the pairs of each block are remembered, and a block is searched only for those it has.
"""

from functools import lru_cache

BLOCK_TOKENS = 1024
_BLOCKS_KEPT = 400  # in at most 55 MB


@lru_cache(maxsize=1)  # each drafter asks about the same text
def pair_ends(text: str, first: int) -> list[int]:
    """In order, the ends before `first` of the pairs that also end at `first` or later."""
    wanted = _pairs(text[max(first - 2, 0) :])
    ends = []
    start = 0
    while start + BLOCK_TOKENS + 1 < first:
        block = text[start : start + BLOCK_TOKENS + 1]  # its last token begins the next block
        for pair in wanted & _pairs_of_block(block):
            at = block.find(pair)
            while at >= 0:
                ends.append(start + at + 2)
                at = block.find(pair, at + 1)
        start += BLOCK_TOKENS
    ends.sort()
    ends += [end for end in range(start + 2, first) if text[end - 2 : end] in wanted]
    return ends


def forget_pairs() -> None:
    """Frees the memory, once a replay is over."""
    pair_ends.cache_clear()
    _pairs_of_block.cache_clear()


def _pairs(text: str) -> set[str]:
    return {text[at : at + 2] for at in range(len(text) - 1)}


_pairs_of_block = lru_cache(maxsize=_BLOCKS_KEPT)(_pairs)
