"""The starts of a run's requests. Their prompts can be long, so few stay in memory.

A start from a file may leave out a beginning that an earlier request had. It is stored that way,
and its messages or its ids are put together only when somebody asks for them.
"""

from array import array
from bisect import bisect_left
from collections import OrderedDict
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from specview.sessions.model.events import RequestStarted, SharedPrefix
from specview.sessions.model.settings import Prompt
from specview.sessions.model.spool import (
    PickledList,
    Spool,
    SpooledList,
    pack_tuple,
    tuple_unpacker,
)

T = TypeVar("T")

DAMAGED = "its beginning, which was on a damaged line"
_LONG_PROMPT = 1000  # tokens
_RECENT_PROMPTS = 128  # about as many conversations can take turns and find their last prompt
_RECENT_BYTES = 32 << 20  # about 70 prompts of 60,000 tokens

_unpack_ids = tuple_unpacker(int, ...)


class _SpooledIds(SpooledList[tuple[int, ...]]):
    __slots__ = ()

    def pack(self, item: tuple[int, ...]) -> bytes:
        return pack_tuple(item)

    def unpack(self, packed: bytes) -> tuple[int, ...]:
        return _unpack_ids(packed)


class _RecentlyBuilt(Generic[T]):
    """What was last put together, by request. The next turn of a conversation builds on it."""

    def __init__(self) -> None:
        self._items: OrderedDict[int, tuple[T, int]] = OrderedDict()  # each with its size
        self._bytes = 0

    def get(self, request: int) -> T | None:
        if request not in self._items:
            return None
        self._items.move_to_end(request)
        item, _ = self._items[request]
        return item

    def keep(self, request: int, item: T, size: int, built_on: int) -> None:
        """What it was built on goes first, since a conversation's next turn builds on this one."""
        if built_on in self._items:
            self._items.move_to_end(built_on, last=False)
        self._items[request] = item, size
        self._bytes += size
        while len(self._items) > _RECENT_PROMPTS or self._bytes > max(_RECENT_BYTES, size):
            _, (_, oldest_size) = self._items.popitem(last=False)
            self._bytes -= oldest_size


class RequestStarts:
    """The first RequestStarted of each request. An unknown id raises KeyError."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        # These four are by place. The ids are apart, so that reading a prompt skips them.
        self._events = PickledList[RequestStarted](spool)
        self._own_ids = _SpooledIds(spool)  # those after the shared ones
        self._id_counts = array("Q")  # with the shared ones
        self._message_counts = array("Q")  # likewise; 0 where the beginning is lost
        self.largest_id = 0  # in any prompt
        # Ids nearly always rise, and two arrays take a sixth of a dict's memory.
        self._rising_ids, self._rising_places = array("Q"), array("Q")
        self._late_places: dict[int, int] = {}  # for the ids that came out of order
        self._recent_prompts: _RecentlyBuilt[Prompt] = _RecentlyBuilt()
        self._recent_ids: _RecentlyBuilt[array[int]] = _RecentlyBuilt()
        self._last_whole: RequestStarted | None = None  # a screen asks for it in every frame
        # A sweep holds many long prompts. If equal ids share one int, a token takes only 8 bytes.
        self._token_ids: dict[int, int] = {}

    def add(self, started: RequestStarted) -> bool:
        """Stores the start. Returns False if its request has started before."""
        request, place = started.request, len(self._events)
        if self.find(request) is not None:
            return False
        message_count = len(started.prompt.messages)
        if started.shared and not self._has_beginning(started, started.shared):
            prompt = replace(started.prompt, body={})
            started = replace(started, prompt=prompt, prompt_ids=(), lacks=(DAMAGED,), shared=None)
            message_count = 0
        elif started.shared and started.shared.messages:
            _, whole, _ = started.shared.messages
            message_count += whole
        _, shared_count = _shared_ids(started)
        self._events.append(replace(started, prompt_ids=()))
        self._own_ids.append(started.prompt_ids)
        self._id_counts.append(shared_count + len(started.prompt_ids))
        self._message_counts.append(message_count)
        self.largest_id = max(self.largest_id, max(started.prompt_ids, default=0))
        if self._rising_ids and request < self._rising_ids[-1]:
            self._late_places[request] = place
        else:
            self._rising_places.append(place)
            self._rising_ids.append(request)
        return True

    def place(self, request: int) -> int:
        """How many requests started before that one."""
        place = self.find(request)
        if place is None:
            raise KeyError(request)
        return place

    def of(self, request: int) -> RequestStarted:
        """The whole start. For a long prompt, each of its parts below is much cheaper."""
        whole = self._last_whole
        if whole is None or whole.request != request:
            ids = tuple(self.packed_ids(request))
            if len(ids) >= _LONG_PROMPT:
                ids = tuple(map(self._token_ids.setdefault, ids, ids))
            whole = replace(self.outline(request), prompt=self.prompt(request), prompt_ids=ids)
            self._last_whole = whole
        return whole

    def outline(self, request: int) -> RequestStarted:
        """The start without its prompt's text and ids."""
        stored = self._stored(request)
        return replace(stored, prompt=Prompt((), stored.prompt.category), shared=None)

    def prompt(self, request: int) -> Prompt:
        with self.spool.lock:
            later = []  # the starts that build on `prompt`, the newest first
            while (prompt := self._recent_prompts.get(request)) is None:
                stored = self._stored(request)
                later.append(stored)
                if not (stored.shared and stored.shared.messages):
                    prompt = Prompt()
                    break
                request, _, _ = stored.shared.messages
            if later:
                for stored in reversed(later):
                    prompt = self._continued(prompt, stored)
                size = sum([len(message.content) for message in prompt.messages])
                self._recent_prompts.keep(later[0].request, prompt, size, built_on=request)
            return prompt

    def prompt_settings(self, request: int) -> Prompt:
        """The prompt without its messages."""
        stored = self._stored(request)
        return replace(stored.prompt, messages=(), body=self._body(stored))

    def builds_on(self, request: int) -> int | None:
        """The earlier request that has its first ids, if it was stored that way."""
        earlier, count = _shared_ids(self._stored(request))
        return earlier if count else None

    def id_count(self, request: int) -> int:
        return self._id_counts[self.place(request)]

    def packed_ids(self, request: int) -> "array[int]":
        """The prompt's token ids. The array is shared, so it must not be changed."""
        with self.spool.lock:
            later = []  # the requests that build on `ids`, each with how many it shares
            while (ids := self._recent_ids.get(request)) is None:
                earlier, count = _shared_ids(self._stored(request))
                later.append((request, count))
                if not count:
                    ids = array("Q")
                    break
                request = earlier
            if later:
                ids = ids[:]
                for number, count in reversed(later):
                    del ids[count:]
                    ids += array("Q", self._own_ids[self.place(number)])
                wanted, _ = later[0]
                self._recent_ids.keep(wanted, ids, len(ids) * ids.itemsize, built_on=request)
            return ids

    def find(self, request: int) -> int | None:
        """The request's place, or None if it has not started."""
        at = bisect_left(self._rising_ids, request)
        if at < len(self._rising_ids) and self._rising_ids[at] == request:
            return self._rising_places[at]
        return self._late_places.get(request)

    def _stored(self, request: int) -> RequestStarted:
        return self._events[self.place(request)]

    def _continued(self, earlier: Prompt, started: RequestStarted) -> Prompt:
        """The start's whole prompt. `earlier` has the messages that it shares, if any."""
        prompt, shared = started.prompt, started.shared
        if shared is None:
            return prompt
        messages = prompt.messages
        if shared.messages:
            _, whole, characters = shared.messages
            if characters:
                content = earlier.messages[whole].content[:characters] + messages[0].content
                messages = (replace(messages[0], content=content), *messages[1:])
            messages = earlier.messages[:whole] + messages
        return replace(prompt, messages=messages, body=self._body(started))

    def _body(self, started: RequestStarted) -> dict[str, Any]:
        if started.shared is None:
            return started.prompt.body
        fields = {key: self._field(first, key) for key, first in started.shared.body.items()}
        return started.prompt.body | fields

    def _field(self, request: int, key: str) -> object:
        """A field of the request's body, from the request that has it written out."""
        stored = self._stored(request)
        while stored.shared and key in stored.shared.body:
            stored = self._stored(stored.shared.body[key])
        return stored.prompt.body[key]

    def _has_beginning(self, started: RequestStarted, shared: SharedPrefix) -> bool:
        """Whether earlier requests hold all that the start leaves out. A line may be damaged."""
        try:
            if shared.ids:
                request, count = shared.ids
                if self.id_count(request) < count:
                    return False
            if shared.messages:
                request, whole, characters = shared.messages
                if characters and not started.prompt.messages:
                    return False
                needed = whole + 1 if characters else whole
                if self._message_counts[self.place(request)] < needed:
                    return False
            self._body(started)
        except LookupError:
            return False
        return True


def _shared_ids(started: RequestStarted) -> tuple[int, int]:
    """The earlier request that has the start's first ids, and how many. That may be none."""
    if started.shared and started.shared.ids:
        return started.shared.ids
    return started.request, 0
