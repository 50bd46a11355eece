"""Append-only sequences that are free to copy, which is what makes seeking fast.

A fork shares its storage and keeps only its own length. That is sound because every fork of a
session is fed the same events: what one appends, another has already stored or will skip.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class _MappedItems(Generic[T]):
    """A storage whose items are changed as they are read."""

    def __init__(self, items: Sequence[T], change: Callable[[T], T]) -> None:
        self._items = items
        self._change = change

    def __iter__(self) -> Iterator[T]:
        return map(self._change, self._items)

    def __getitem__(self, index: int) -> T:
        return self._change(self._items[index])


class History(Sequence[T]):
    """A list that only grows, and that shares its storage with its forks."""

    __slots__ = ("_items", "_length")

    def __init__(self, storage: Callable[[], Any] = list) -> None:
        self._items = storage()
        self._length = 0

    def append(self, item: T) -> None:
        if self._length == len(self._items):
            self._items.append(item)
        self._length += 1

    def fork(self) -> Self:
        return copy.copy(self)

    def until(self, length: int) -> Self:
        """Returns the fork as it was when it had that many items."""
        fork = self.fork()
        fork._length = length
        return fork

    def mapped(self, change: Callable[[T], T]) -> Self:
        """Returns a fork that gives `change(item)` for each item. It cannot grow."""
        fork = self.fork()
        fork._items = _MappedItems(self._items, change)
        return fork

    @property
    def storage(self) -> Any:
        """The shared list, which may hold more items than this fork does."""
        return self._items

    @property
    def storage_id(self) -> int:
        """A number that is the same for all forks of one history."""
        return id(self._items)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return islice(self._items, self._length)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        # A range resolves negative indices and slices against this fork's own length.
        selected = range(self._length)[index]
        if isinstance(selected, range):
            return [self._items[position] for position in selected]
        item: T = self._items[selected]
        return item
