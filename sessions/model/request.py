"""Requests and their answers."""

import copy
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Integral
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from specview.sessions.model.events import RequestEnded, RequestStarted, Round
from specview.sessions.model.history import History
from specview.sessions.model.settings import Prompt
from specview.sessions.model.spool import (
    PickledList,
    Spool,
    SpooledList,
    pack_tuple,
    tuple_unpacker,
)
from specview.sessions.model.starts import Starts
from specview.sessions.model.tally import Speed, Tally

_unpack_round = tuple_unpacker(*(field.type for field in msgspec.structs.fields(Round)))


class _Rounds(SpooledList[Round]):
    __slots__ = ()

    def pack(self, item: Round) -> bytes:
        return pack_tuple(msgspec.structs.astuple(item))

    def unpack(self, packed: bytes) -> Round:
        return Round(*_unpack_round(packed))


class Request:
    def __init__(self, started: RequestStarted, starts: Starts) -> None:
        self.starts = starts
        # Without the prompt's text and ids, which may have to be read back: for many at a time.
        self.outline = replace(started, prompt=Prompt((), started.prompt.category), prompt_ids=())
        self.id = started.request
        self.ended: RequestEnded | None = None
        self.rounds: History[Round] = History(partial(_Rounds, starts.spool))
        self.superseded: tuple[History[Round], ...] = ()  # by recounts; a seek back needs them
        self.segments: tuple[int, ...] = ()  # those that it ran under, in order
        self.tokens = 0
        self.tally = Tally()
        self.speed = Speed()

    @property
    def started(self) -> RequestStarted:
        return self.starts.of(self.id)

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
        ids: list[int] = []
        for round_ in self.rounds:
            ids += round_.kept_ids
        return ids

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


class _Ended(PickledList[Request]):
    """A request that somebody still holds is given out again, since screens go by identity."""

    __slots__ = ("_held", "_starts")
    OBJECTS_KEPT = 512  # more than the screen and the findings read together

    def __init__(self, spool: Spool) -> None:
        super().__init__(spool)
        self._held: WeakValueDictionary[int, Request] = WeakValueDictionary()

    def append(self, item: Request) -> None:
        self._held[len(self)], self._starts = item, item.starts
        super().append(item)

    def pack(self, item: Request) -> bytes:
        bare = copy.copy(item)
        del bare.starts
        return super().pack(bare)

    def unpack(self, packed: bytes) -> Request:
        request = super().unpack(packed)
        request.starts = self._starts
        for rounds in (*request.superseded, request.rounds):
            rounds.storage.spool = self.spool
        return request

    def __getitem__(self, index: int) -> Request:
        if (request := self._held.get(index)) is None:
            request = self._held[index] = super().__getitem__(index)
        return request


class Ledger:
    """What all forks of a session share: an ended request never changes."""

    def __init__(self, spool: Spool) -> None:
        self.starts = Starts(spool)
        self._ended = _Ended(spool)
        self._ended_at = array("q")  # by the place of its start; -1 while it runs

    def start(self, started: RequestStarted) -> None:
        if self.starts.add(started):
            self._ended_at.append(-1)

    def end(self, request: Request) -> None:
        if self._ended_at[place := self.starts.place(request.id)] < 0:
            self._ended_at[place] = len(self._ended)
            self._ended.append(request)

    def ended(self, place: int) -> Request:
        return self._ended[self._ended_at[place]]


class Requests(Mapping[int, Request]):
    """By id, in the order of their start."""

    def __init__(self, spool: Spool) -> None:
        self.ledger = Ledger(spool)
        self.ids: History[int] = History(partial(array, "Q"))
        self.running: dict[int, Request] = {}

    def start(self, started: RequestStarted) -> None:
        if started.request not in self:
            self.ledger.start(started)
            self.ids.append(started.request)
            self.running[started.request] = Request(started, self.ledger.starts)

    def recount(self, number: int, rounds: Iterable[Round]) -> None:
        """Makes a new Request, by which whatever has drawn the old one knows to draw again."""
        old = self.running[number]
        request = self.running[number] = Request(old.started, old.starts)
        request.superseded = (*old.superseded, old.rounds)
        for round_ in rounds:
            request.add_round(round_)

    def end(self, ended: RequestEnded) -> Request | None:
        request = self.running.pop(ended.request, None)
        if request:
            request.ended = ended
            self.ledger.end(request)
        return request

    def place(self, request: int) -> int:
        return self.ledger.starts.place(request)

    def fork(self) -> "Requests":
        fork = copy.copy(self)
        fork.ids = self.ids.fork()
        fork.running = {key: request.fork() for key, request in self.running.items()}
        return fork

    def __getitem__(self, request: int) -> Request:
        if running := self.running.get(request):
            return running
        if request not in self:
            raise KeyError(request)
        return self.ledger.ended(self.place(request))

    def __contains__(self, request: object) -> bool:
        place = self.ledger.starts.find(int(request)) if isinstance(request, Integral) else None
        return place is not None and place < len(self.ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids)

    def __len__(self) -> int:
        return len(self.ids)
