"""Lists that keep memory flat however long a run lasts: what is old goes to a temporary file.

The recording cannot serve for this. It may be gzipped, hold no text, or be behind the screen.
"""

import io
import os
import pickle
import tempfile
import threading
import weakref
from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import IO, Any, ClassVar, Generic, TypeVar

import msgspec

from specview.sessions.model.disk import has_room, reserve_bytes

T = TypeVar("T")

BLOCK_BYTES = 8 << 10
IN_MEMORY_BYTES = 8 << 20  # a short run never touches the disk
_BLOCKS_CACHED = 8
_LARGE_BYTES = 32 << 10
_END_BYTES = array("Q").itemsize


class Spool:
    """A session's storage: bytes that are written once.

    Its file has no name. The file is closed, and so freed, once no list refers to the spool.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.full = False  # lists then grow in memory
        self._head = bytearray()  # the first IN_MEMORY_BYTES; the file holds what follows
        self._file: IO[bytes] | None = None
        self._size = 0
        self._cached: dict[int, bytes] = {}  # by offset; the block last read comes last
        _OPEN_SPOOLS.add(self)

    def write(self, block: bytes) -> int | None:
        """Stores a block and returns its offset, or None if the disk has no space for it."""
        offset = self._size
        if self._file is None and offset + len(block) <= IN_MEMORY_BYTES:
            self._head += block
        elif self.full or not self._write_to_disk(block):
            self.full = True
            return None
        self._size += len(block)
        return offset

    def read(self, offset: int, size: int) -> bytes:
        block = self._cached.pop(offset, None) or self._read_anew(offset, size)
        self._cached[offset] = block
        if len(self._cached) > _BLOCKS_CACHED:
            del self._cached[next(iter(self._cached))]
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        """A spool is pickled empty: each list brings its own items."""
        return Spool, ()

    def _write_to_disk(self, block: bytes) -> bool:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=spool_folder(), buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close).atexit = False
            descriptor = self._file.fileno()
            # The spool stops a whole reserve early, which leaves that room to the recording.
            if not has_room(descriptor, len(block) + reserve_bytes(descriptor)):
                return False
            return os.pwrite(descriptor, block, self._size - len(self._head)) == len(block)
        except OSError:
            return False

    def _read_anew(self, offset: int, size: int) -> bytes:
        if self._file is None or offset < len(self._head):
            return bytes(self._head[offset : offset + size])
        return os.pread(self._file.fileno(), size, offset - len(self._head))


def spool_folder() -> str:
    """The folder for spools. /var/tmp is the first choice, since /tmp is often memory."""
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


_OPEN_SPOOLS: weakref.WeakSet[Spool] = weakref.WeakSet()


def _leave_the_files_to_the_parent() -> None:
    for spool in _OPEN_SPOOLS:
        spool.full, spool.lock = True, threading.RLock()


os.register_at_fork(after_in_child=_leave_the_files_to_the_parent)


class SpooledList(Generic[T]):
    """A list that packs its items to bytes, and writes them to a spool in blocks.

    One thread appends, and any may read. An item must not change once it is in. A block holds the
    end offset of each of its items, and then the items.
    """

    __slots__ = ("_ends", "_firsts", "_objects", "_places", "_tail", "_weight", "spool")
    OBJECTS_KEPT: ClassVar[int] = 0  # of the items last used. A large one counts as several.

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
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
        size = len(self._tail)
        self._ends.append(size)
        if size >= BLOCK_BYTES and not self.spool.full:
            with self.spool.lock:
                self._write_block()

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return self._firsts[-1] + len(self._ends)

    def __getitem__(self, index: int) -> T:
        with self.spool.lock:
            if index in self._objects:
                self._objects.move_to_end(index)
                item, _ = self._objects[index]
                return item
            packed = self._packed(index)
            item = self.unpack(packed)
            if self.OBJECTS_KEPT:
                self._keep(index, item, packed)
            return item

    def __iter__(self) -> Iterator[T]:
        if self.OBJECTS_KEPT:  # some items are still in memory as objects
            return map(self.__getitem__, range(len(self)))
        return map(self.unpack, self._all_packed())

    def _all_packed(self) -> Iterator[bytes]:
        """Every item as it is stored. Reading a block at a time is several times quicker."""
        with self.spool.lock:
            block_count = len(self._firsts) - 1
            ends, tail = self._ends[:], bytes(self._tail)
        for number in range(block_count):
            with self.spool.lock:
                block_ends, items = self._read_block(number)
            yield from _cut(bytes(items), block_ends)
        yield from _cut(tail, ends)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the list with every item, since another process has another spool."""
        return type(self), (self.spool,), None, map(self.__getitem__, range(len(self)))

    def by_reference(self) -> tuple[Any, ...]:
        """Pickles the list without reading its blocks. Whoever unpickles it must set `spool`."""
        state = {name: getattr(self, name) for name in ("_tail", "_ends", "_firsts", "_places")}
        return type(self), (None,), (None, state)

    def _keep(self, index: int, item: T, packed: bytes) -> None:
        weight = 1 + len(packed) // _LARGE_BYTES
        with self.spool.lock:
            self._objects[index] = item, weight
            self._weight += weight
            while self._weight > self.OBJECTS_KEPT and len(self._objects) > 1:
                _, (_, oldest_weight) = self._objects.popitem(last=False)
                self._weight -= oldest_weight

    def _write_block(self) -> None:
        block = self._ends.tobytes() + self._tail
        offset = self.spool.write(block)
        if offset is not None:
            self._places.extend((offset, len(block)))
            self._firsts.append(len(self))
            self._tail, self._ends = bytearray(), array("Q")

    def _packed(self, index: int) -> bytes:
        number = bisect_right(self._firsts, index) - 1
        position = index - self._firsts[number]
        if number == len(self._firsts) - 1:
            return _item_at(self._tail, self._ends, position)
        ends, items = self._read_block(number)
        return _item_at(items, ends, position)

    def _read_block(self, number: int) -> tuple[Sequence[int], memoryview]:
        """Returns the end offset of each item of a block, and the items' bytes."""
        offset, size = self._places[2 * number : 2 * number + 2]
        block = memoryview(self.spool.read(offset, size))
        count = self._firsts[number + 1] - self._firsts[number]
        header_size = count * _END_BYTES
        return block[:header_size].cast("Q"), block[header_size:]


def _item_at(items: bytearray | memoryview, ends: Sequence[int], position: int) -> bytes:
    start = ends[position - 1] if position else 0
    return bytes(items[start : ends[position]])


def _cut(items: bytes, ends: Iterable[int]) -> list[bytes]:
    return [items[start:end] for start, end in pairwise((0, *ends))]


class _ByReferencePickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        return obj.by_reference() if isinstance(obj, SpooledList) else NotImplemented


class PickledList(SpooledList[T]):
    """A spooled list for items of any shape. It unpickles only what this process pickled."""

    __slots__ = ("_too_deep",)
    OBJECTS_KEPT = 192

    def __init__(self, spool: Spool) -> None:
        super().__init__(spool)
        self._too_deep: list[T] = []

    def pack(self, item: T) -> bytes:
        packed = io.BytesIO()
        try:
            _ByReferencePickler(packed).dump(item)
        except RecursionError:  # a request's body may be nested as deeply as JSON allows
            self._too_deep.append(item)
            return b"%d" % (len(self._too_deep) - 1)
        return packed.getvalue()

    def unpack(self, packed: bytes) -> T:
        if packed.isdigit():
            return self._too_deep[int(packed)]
        item: T = pickle.loads(packed)
        return item


pack_tuple = msgspec.msgpack.Encoder().encode


def tuple_unpacker(*types: object) -> Callable[[bytes], tuple[Any, ...]]:
    return msgspec.msgpack.Decoder(tuple.__class_getitem__(types)).decode
