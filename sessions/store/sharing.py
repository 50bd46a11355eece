"""Stores once what requests have in common: an agent sends the same long beginning every time."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from specview.sessions.model.events import Event, RequestStarted, SharedPrefix
from specview.sessions.model.settings import Message
from specview.sessions.model.spool import Spool
from specview.sessions.model.starts import RequestStarts

# Only whole blocks are shared, so a short prompt is always written out.
BLOCK_IDS = 256
BLOCK_CHARACTERS = 2048
BLOCKS_REMEMBERED = 100_000  # over ten million tokens of beginnings, in 20 MB
# hashlib gives up the GIL for anything longer. Beside a busy screen, the saver's thread would then
# wait for it after every block, fall behind, and hold whole prompts in memory meanwhile.
_HASHED_AT_ONCE = 2047

Place = TypeVar("Place")


class Shortener:
    """Cuts from each request the prefix that an earlier one had.

    It remembers a digest of each prefix, with the first request that had it.
    """

    def __init__(self) -> None:
        self._first: OrderedDict[bytes, int] = OrderedDict()  # the last used comes last

    def __call__(self, event: Event) -> Event:
        if not isinstance(event, RequestStarted):
            return event
        prompt = event.prompt

        ids = event.prompt_ids
        shared_ids = self._longest(event.request, b"ids", _id_blocks(ids))
        if shared_ids:
            _, count = shared_ids
            ids = ids[count:]

        messages = prompt.messages
        shared_text = None
        if longest := self._longest(event.request, b"text", _text_blocks(messages)):
            earlier, (whole, characters) = longest
            shared_text = earlier, whole, characters
            messages = messages[whole:]
            if characters:
                cut = replace(messages[0], content=messages[0].content[characters:])
                messages = (cut, *messages[1:])

        shared_fields = self._shared_fields(event)
        if not (shared_ids or shared_text or shared_fields):
            return event
        body = prompt.body | dict.fromkeys(shared_fields)  # a null keeps the order of the keys
        return replace(
            event,
            prompt=replace(prompt, messages=messages, body=body),
            prompt_ids=ids,
            shared=SharedPrefix(shared_ids, shared_text, shared_fields),
        )

    def _shared_fields(self, started: RequestStarted) -> dict[str, int]:
        """For each long field of the body, such as `tools`, an earlier request that had it."""
        shared = {}
        for key, value in started.prompt.body.items():
            field = msgspec.json.encode((key, value))
            if len(field) < BLOCK_CHARACTERS:
                continue
            if longest := self._longest(started.request, b"body", [(None, field)]):
                shared[key], _ = longest
        return shared

    def _longest(
        self, request: int, kind: bytes, blocks: Iterable[tuple[Place, bytes]]
    ) -> tuple[int, Place] | None:
        """The earlier request that began with the most of these blocks, and where they end."""
        prefix = hashlib.blake2b(person=kind, digest_size=16)
        longest = None
        for place, block in blocks:
            for start in range(0, len(block), _HASHED_AT_ONCE):
                prefix.update(block[start : start + _HASHED_AT_ONCE])
            digest = prefix.digest()
            first = self._first.setdefault(digest, request)
            if first != request:
                longest = first, place
                self._first.move_to_end(digest)
        while len(self._first) > BLOCKS_REMEMBERED:
            self._first.popitem(last=False)
        return longest


def _id_blocks(ids: tuple[int, ...]) -> Iterator[tuple[int, bytes]]:
    packed = array("Q", ids)
    for end in range(BLOCK_IDS, len(ids) + 1, BLOCK_IDS):
        yield end, packed[end - BLOCK_IDS : end].tobytes()


def _text_blocks(messages: tuple[Message, ...]) -> Iterator[tuple[tuple[int, int], bytes]]:
    """Yields blocks of the messages, each with its end: whole messages, then characters.

    A block ends inside a long message, or after the message that fills it.
    """
    pending = b""
    for number, message in enumerate(messages):
        content, done = message.content, 0
        while done + BLOCK_CHARACTERS <= len(content):
            start, done = done, done + BLOCK_CHARACTERS
            yield (number, done), pending + msgspec.json.encode(content[start:done])
            pending = b""
        pending += msgspec.json.encode(replace(message, content=content[done:]))
        if len(pending) >= BLOCK_CHARACTERS:
            yield (number + 1, 0), pending
            pending = b""


class Restorer:
    """Undoes a Shortener."""

    def __init__(self) -> None:
        self._starts = RequestStarts(Spool())

    def __call__(self, started: RequestStarted) -> RequestStarted:
        starts, request = self._starts, started.request
        starts.add(started)
        if not started.shared:
            return started
        ids = tuple(starts.packed_ids(request))
        return replace(starts.outline(request), prompt=starts.prompt(request), prompt_ids=ids)
