"""The earlier answers that suffix decoding copies from, in the same hash table as vLLM's.

The table is small, and a new entry pushes out an old one. The replay must lose the very same
entries, so the hash and the layout are vLLM's.
"""

import mmap
from bisect import bisect_right
from typing import NamedTuple

_SHORT_KEY, _LONG_KEY = 2, 4  # the lengths in tokens of the two keys that each position has
_SLOTS = 8  # in a bucket: an answer takes the one of its number, and its last position wins
_MULTIPLIER = 0x9E3779B97F4A7C15
_64_BITS = 2**64 - 1
_BYTES = [bytes([value]) for value in range(256)]

# The position in a text that it precedes, its length, its bucket's first slot, and one more byte of
# its hash. That byte tells most other keys in the bucket apart without a look at their text.
Key = tuple[int, int, int, int]


class Occurrence(NamedTuple):
    """A position in an earlier answer. The newest sorts last."""

    start: int  # of that answer, in the corpus
    at: int
    text: str


class SuffixCorpus:
    """Holds the newest `size` tokens of the answers that it is given."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._buckets = 1 << (max(16, size // 4) - 1).bit_length()  # for each length of key
        slots = 2 * self._buckets * _SLOTS
        # Mapped pages take no memory until they are used, and most replays are short.
        self._positions = memoryview(mmap.mmap(-1, 4 * slots)).cast("I")  # 0 in an empty slot
        self._hash_bytes = mmap.mmap(-1, slots)
        self._texts: list[str] = []
        self._starts: list[int] = []
        self._written = 0

    def keys_of(self, text: str) -> list[Key]:
        """The keys of every position that has a token, in order."""
        ids = list(map(ord, text))
        buckets = self._buckets
        keys = []
        for at in range(_SHORT_KEY, len(ids)):
            mixed = (ids[at - 1] * _MULTIPLIER ^ ids[at - 2]) * _MULTIPLIER & _64_BITS
            bucket = (mixed >> 29 ^ mixed) % buckets
            keys.append((at, _SHORT_KEY, bucket * _SLOTS, mixed >> 56))
            if at >= _LONG_KEY:
                mixed = ((mixed ^ ids[at - 3]) * _MULTIPLIER ^ ids[at - 4]) * _MULTIPLIER & _64_BITS
                bucket = buckets + (mixed >> 29 ^ mixed) % buckets
                keys.append((at, _LONG_KEY, bucket * _SLOTS, mixed >> 56))
        return keys

    def add(self, text: str, keys: list[Key]) -> None:
        """Adds an answer. `keys` are what `keys_of` gave for it."""
        fitting = text[1 - self._size :]
        if fitting != text:
            text = fitting
            keys = self.keys_of(text)
        slot = len(self._texts) % _SLOTS
        for at, _, first_slot, hash_byte in keys:
            self._positions[first_slot + slot] = self._written + at
            self._hash_bytes[first_slot + slot] = hash_byte
        self._texts.append(text)
        self._starts.append(self._written)
        self._written += len(text) + 1

    def occurrences(
        self, text: str, keys: list[Key], longest_key: int
    ) -> dict[int, set[Occurrence]]:
        """Where the table has those keys of the text, by the position that they precede in it."""
        oldest = max(self._written - self._size, 0)
        by_position: dict[int, set[Occurrence]] = {}
        for at, length, first_slot, hash_byte in keys:
            if length > longest_key:
                continue
            wanted = _BYTES[hash_byte]
            slot = self._hash_bytes.find(wanted, first_slot, first_slot + _SLOTS)
            while slot >= 0:
                if self._positions[slot] > oldest:
                    occurrence = self._occurrence_at(self._positions[slot])
                    if occurrence.text.endswith(text[at - length : at], 0, occurrence.at):
                        by_position.setdefault(at, set()).add(occurrence)
                slot = self._hash_bytes.find(wanted, slot + 1, first_slot + _SLOTS)
        return by_position

    def _occurrence_at(self, position: int) -> Occurrence:
        number = bisect_right(self._starts, position) - 1
        start = self._starts[number]
        return Occurrence(start, position - start, self._texts[number])
