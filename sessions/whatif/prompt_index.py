"""Where a prompt has each pair of tokens. The next prompt keeps what the two begin with.

An agent sends the same beginning again and again, so only the few tokens after it are new work.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

from specview.sessions.whatif.answers import as_string

_SLOTS = 262_139  # a prime
_MULTIPLIER = 4093  # small, since Python is quickest with ints below 2**30


class PromptIndex:
    """A hash table of chains, as compressors have: each end of a pair leads to the one before."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.text = ""
        self.ids_seen: set[int] = set()  # those of the prompt, and some that are gone from it
        self._ids = array("Q")
        self._newest_end = array("I", [0]) * _SLOTS  # by slot; 0 where there is none
        self._earlier_end = array("I", [0, 0])  # by end; the first pair ends at 2

    def move_to(self, ids: "array[int]") -> None:
        """Makes this the index of that prompt."""
        shared = _shared_length(self._ids, ids)
        if shared < len(self._ids) / 2:  # starting again is less work than undoing the rest
            self._clear()
            shared = 0
        newest_end, earlier_end = self._newest_end, self._earlier_end
        first_new_end = max(shared + 1, 2)
        for slot in reversed(_slots_of(self._ids[first_new_end - 2 :])):
            newest_end[slot] = earlier_end.pop()
        for end, slot in enumerate(_slots_of(ids[first_new_end - 2 :]), first_new_end):
            earlier_end.append(newest_end[slot])
            newest_end[slot] = end
        self.text = self.text[:shared] + as_string(ids[shared:])
        self.ids_seen.update(ids[shared:])
        self._ids = ids

    def possible_ends(self, text: str) -> list[int]:
        """In order, the ends in the prompt of every pair that the text has, and of a few others."""
        ends = []
        for slot in set(_slots_of(map(ord, text))):
            end = self._newest_end[slot]
            while end:
                ends.append(end)
                end = self._earlier_end[end]
        return sorted(ends)


def _slots_of(ids: Iterable[int]) -> list[int]:
    """The slot of each pair of neighbours."""
    return [(first * _MULTIPLIER + second) % _SLOTS for first, second in pairwise(ids)]


def _shared_length(old: "array[int]", new: "array[int]") -> int:
    """How many ids the two begin with. Comparing bytes is far quicker than comparing ids."""
    new_bytes = new.tobytes()
    old_ids = memoryview(old)

    def differs_by(index: int) -> bool:
        return not new_bytes.startswith(old_ids[: index + 1])

    return bisect_left(range(len(old)), True, key=differs_by)
