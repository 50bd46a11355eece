"""Lists that keep memory flat however long a run lasts: what is old goes to a temporary file.

The recording cannot serve for this. It may be gzipped, hold no text, or be behind the screen.
"""

import io
import os
import pickle
import tempfile
import threading
from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import IO, Any, ClassVar, Generic, TypeVar

import msgspec

T = TypeVar("T")

BLOCK_BYTES = 8 << 10
IN_MEMORY_BYTES = 16 << 20  # a short run never touches the disk
SPARE_DISK_BYTES = 1 << 30  # left for the recording
_LARGE_BYTES = 32 << 10
_END_BYTES = array("Q").itemsize


class Spool:
    """Bytes that are written once. Its file has no name, and goes when the process does."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.full = False  # lists then grow in memory
        self.read = lru_cache(8)(self._read)
        self._head = bytearray()
        self._file: IO[bytes] | None = None
        self._size = 0

    def write(self, block: bytes) -> int | None:
        """Its offset, or None where there is no room."""
        offset = self._size
        if self._file is None and offset + len(block) <= IN_MEMORY_BYTES:
            self._head += block
        elif self.full or not self._write_to_disk(block):
            self.full = True
            return None
        self._size += len(block)
        return offset

    def _write_to_disk(self, block: bytes) -> bool:
        try:
            self._file = self._file or _unnamed_file()
            disk = os.fstatvfs(descriptor := self._file.fileno())
            if disk.f_bavail * disk.f_frsize < SPARE_DISK_BYTES:
                return False
            return os.pwrite(descriptor, block, self._size - len(self._head)) == len(block)
        except OSError:
            return False

    def _read(self, offset: int, size: int) -> bytes:
        if self._file is None or offset < len(self._head):
            return bytes(self._head[offset : offset + size])
        return os.pread(self._file.fileno(), size, offset - len(self._head))


def _unnamed_file() -> IO[bytes]:
    """In /var/tmp by choice, since /tmp is often memory."""
    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return tempfile.TemporaryFile(dir="/var/tmp" if on_disk else None, buffering=0)


SPOOL = Spool()


def _leave_the_file_to_the_parent() -> None:
    SPOOL.full, SPOOL.lock = True, threading.RLock()


os.register_at_fork(after_in_child=_leave_the_file_to_the_parent)


class SpooledList(Generic[T]):
    """One thread appends, and any may read. An item must not change once it is in."""

    __slots__ = ("_ends", "_firsts", "_objects", "_places", "_tail", "_weight")
    OBJECTS_KEPT: ClassVar[int] = 0  # of the items last used. A large one counts as several.

    def __init__(self) -> None:
        self._tail = bytearray()  # the items that are not yet in a block
        self._ends = array("Q")  # of each of them
        self._firsts = array("Q", [0])  # each block's first item, and then the tail's
        self._places = array("Q")  # each block's offset and size
        self._objects: OrderedDict[int, tuple[T, int]] = OrderedDict()  # each with its weight
        self._weight = 0

    def pack(self, item: T) -> bytes:
        raise NotImplementedError

    def unpack(self, packed: bytes) -> T:
        raise NotImplementedError

    def append(self, item: T) -> None:
        packed = self.pack(item)
        if self.OBJECTS_KEPT:
            self._keep(len(self), item, packed)
        self._tail += packed
        self._ends.append(size := len(self._tail))
        if size >= BLOCK_BYTES and not SPOOL.full:
            with SPOOL.lock:
                self._write_block()

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return self._firsts[-1] + len(self._ends)

    def __getitem__(self, index: int) -> T:
        with SPOOL.lock:
            if kept := self._objects.get(index):
                self._objects.move_to_end(index)
                return kept[0]
            item = self.unpack(packed := self._packed(index))
            if self.OBJECTS_KEPT:
                self._keep(index, item, packed)
            return item

    def all_packed(self) -> Iterator[bytes]:
        """Every item as it is stored. A block at a time is several times quicker."""
        with SPOOL.lock:
            firsts, ends, tail = self._firsts[:], self._ends[:], bytes(self._tail)
        for number, (first, after) in enumerate(pairwise(firsts)):
            with SPOOL.lock:
                block = SPOOL.read(*self._places[2 * number : 2 * number + 2])
            start = (after - first) * _END_BYTES
            yield from _cut(block[start:], memoryview(block)[:start].cast("Q"))
        yield from _cut(tail, ends)

    def __reduce__(self) -> tuple[Any, ...]:
        """With every item, since another process has another spool."""
        return type(self), (), None, map(self.__getitem__, range(len(self)))

    def by_reference(self) -> tuple[Any, ...]:
        """What pickles it as it is now, for this process alone, without reading its blocks."""
        state = {name: getattr(self, name) for name in ("_tail", "_ends", "_firsts", "_places")}
        return type(self), (), (None, state)

    def _keep(self, index: int, item: T, packed: bytes) -> None:
        weight = 1 + len(packed) // _LARGE_BYTES
        with SPOOL.lock:
            self._objects[index] = item, weight
            self._weight += weight
            while self._weight > self.OBJECTS_KEPT and len(self._objects) > 1:
                self._weight -= self._objects.popitem(last=False)[1][1]

    def _write_block(self) -> None:
        block = self._ends.tobytes() + self._tail
        if (offset := SPOOL.write(block)) is not None:
            self._places.extend((offset, len(block)))
            self._firsts.append(len(self))
            self._tail, self._ends = bytearray(), array("Q")

    def _packed(self, index: int) -> bytes:
        firsts = self._firsts
        if (at := index - firsts[-1]) >= 0:
            return bytes(self._tail[self._ends[at - 1] if at else 0 : self._ends[at]])
        number = bisect_right(firsts, index) - 1
        block = SPOOL.read(*self._places[2 * number : 2 * number + 2])
        at, start = index - firsts[number], (firsts[number + 1] - firsts[number]) * _END_BYTES
        ends = memoryview(block)[:start].cast("Q")
        return block[start + (ends[at - 1] if at else 0) : start + ends[at]]


def _cut(items: bytes, ends: Iterable[int]) -> list[bytes]:
    return [items[start:end] for start, end in pairwise((0, *ends))]


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        return obj.by_reference() if isinstance(obj, SpooledList) else NotImplemented


class PickledList(SpooledList[T]):
    """For items of any shape. Only what this process pickled is ever unpickled."""

    __slots__ = ("_too_deep",)
    OBJECTS_KEPT = 192

    def __init__(self) -> None:
        super().__init__()
        self._too_deep: list[T] = []

    def pack(self, item: T) -> bytes:
        try:
            _Pickler(packed := io.BytesIO()).dump(item)
        except RecursionError:  # a request's body may be nested as deeply as JSON allows
            self._too_deep.append(item)
            return b"%d" % (len(self._too_deep) - 1)
        return packed.getvalue()

    def unpack(self, packed: bytes) -> T:
        item: T = self._too_deep[int(packed)] if packed.isdigit() else pickle.loads(packed)
        return item


pack_tuple = msgspec.msgpack.Encoder().encode


def tuple_unpacker(*types: object) -> Callable[[bytes], tuple[Any, ...]]:
    return msgspec.msgpack.Decoder(tuple.__class_getitem__(types)).decode
