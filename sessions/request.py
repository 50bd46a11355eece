"""Requests and their answers."""

import copy
from array import array
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from specview.sessions.events import RequestEnded, RequestStarted, Round
from specview.sessions.history import History
from specview.sessions.settings import Prompt
from specview.sessions.tally import Speed, Tally

_FIELD_TYPES = tuple(field.type for field in msgspec.structs.fields(Round))
_unpack = msgspec.msgpack.Decoder(tuple.__class_getitem__(_FIELD_TYPES)).decode
_pack_into = msgspec.msgpack.Encoder().encode_into


class _PackedRounds:
    """Rounds as bytes: about a seventh of the memory of the objects."""

    __slots__ = ("_bytes", "_ends")

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._ends = array("Q")

    def append(self, round_: Round) -> None:
        _pack_into(msgspec.structs.astuple(round_), self._bytes, -1)
        self._ends.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: int) -> Round:
        start = self._ends[index - 1] if index else 0
        return Round(*_unpack(self._bytes[start : self._ends[index]]))


class Request:
    __slots__ = ("ended", "id", "rounds", "segments", "speed", "started", "tally", "tokens")

    def __init__(self, started: RequestStarted) -> None:
        self.started = started
        self.id = started.request
        self.ended: RequestEnded | None = None
        self.rounds: History[Round] = History(_PackedRounds)
        self.segments: tuple[int, ...] = ()  # those that it ran under, in order
        self.tokens = 0
        self.tally = Tally()
        self.speed = Speed()

    @property
    def prompt(self) -> Prompt:
        return self.started.prompt

    @property
    def prompt_ids(self) -> tuple[int, ...]:
        return self.started.prompt_ids

    @property
    def text(self) -> str:
        return "".join(round_.kept_text for round_ in self.rounds)

    @property
    def token_ids(self) -> list[int]:
        return [token_id for round_ in self.rounds for token_id in round_.kept_ids]

    def add_round(self, round_: Round) -> None:
        self.rounds.append(round_)
        self.tokens += round_.kept
        if not self.segments or self.segments[-1] != round_.segment:
            self.segments += (round_.segment,)
        if round_.seconds is not None:
            self.speed.add(round_.kept, round_.seconds)
        if not round_.estimated:
            self.tally.add_round(round_)

    def fork(self) -> "Request":
        fork = copy.copy(self)
        fork.rounds = self.rounds.fork()
        fork.tally = self.tally.copy()
        fork.speed = self.speed.copy()
        return fork


class Requests(Mapping[int, Request]):
    """By id, in the order of their start. An ended request never changes, so forks share it."""

    def __init__(self) -> None:
        self.ids: History[int] = History()
        self.running: dict[int, Request] = {}
        self._ended: dict[int, Request] = {}
        self._places: dict[int, int] = {}

    def start(self, started: RequestStarted) -> None:
        if started.request not in self:
            self._places[started.request] = len(self.ids)
            self.ids.append(started.request)
            self.running[started.request] = Request(started)

    def recount(self, number: int, rounds: Iterable[Round]) -> None:
        """Makes a new Request, by which whatever has drawn the old one knows to draw again."""
        request = self.running[number] = Request(self.running[number].started)
        for round_ in rounds:
            request.add_round(round_)

    def end(self, ended: RequestEnded) -> Request | None:
        request = self.running.pop(ended.request, None)
        if request:
            request.ended = ended
            self._ended.setdefault(request.id, request)
        return request

    def place(self, request: int) -> int:
        return self._places[request]

    def fork(self) -> "Requests":
        fork = copy.copy(self)
        fork.ids = self.ids.fork()
        fork.running = {key: request.fork() for key, request in self.running.items()}
        return fork

    def __getitem__(self, request: int) -> Request:
        if self._places[request] >= len(self.ids):
            raise KeyError(request)
        return self.running.get(request) or self._ended[request]

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids)

    def __len__(self) -> int:
        return len(self.ids)
