"""Requests and their answers."""

import copy
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from numbers import Integral
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from specview.sessions.model.events import (
    AnswerTotals,
    RaceDrafts,
    RequestEnded,
    RequestKind,
    RequestStarted,
    Round,
)
from specview.sessions.model.history import History
from specview.sessions.model.kinds import kind_answered, kind_asked
from specview.sessions.model.settings import Prompt
from specview.sessions.model.spool import (
    PickledList,
    Spool,
    SpooledList,
    pack_tuple,
    tuple_unpacker,
)
from specview.sessions.model.starts import RequestStarts
from specview.sessions.model.tally import Speed, Tally
from specview.sessions.text.figures import plural

_unpack_round = tuple_unpacker(*(field.type for field in msgspec.structs.fields(Round)))
_unpack_race_drafts = tuple_unpacker(*(field.type for field in msgspec.structs.fields(RaceDrafts)))
_NO_RACE_DRAFTS: History[RaceDrafts] = History()  # most requests share it, and it stays empty


class _SpooledRounds(SpooledList[Round]):
    __slots__ = ()

    def pack(self, item: Round) -> bytes:
        return pack_tuple(msgspec.structs.astuple(item))

    def unpack(self, packed: bytes) -> Round:
        return Round(*_unpack_round(packed))


class _SpooledRaceDrafts(SpooledList[RaceDrafts]):
    __slots__ = ()

    def pack(self, item: RaceDrafts) -> bytes:
        return pack_tuple(msgspec.structs.astuple(item))

    def unpack(self, packed: bytes) -> RaceDrafts:
        return RaceDrafts(*_unpack_race_drafts(packed))


class Request:
    """One prompt, with the rounds of its answer so far."""

    def __init__(self, request: int, starts: RequestStarts) -> None:
        self.starts = starts
        # The start without the prompt's text and ids, which may be on disk. It is cheap to read.
        self.outline = starts.outline(request)
        self.id = request
        self.ended: RequestEnded | None = None
        self.rounds: History[Round] = History(partial(_SpooledRounds, starts.spool))
        self.superseded: tuple[History[Round], ...] = ()  # from before each recount, for a seek
        self.segments: tuple[int, ...] = ()  # those that it ran under, in order
        self.race: int | None = None  # the number of the race that it was in
        self._race_drafts: History[RaceDrafts] | None = None
        self.tokens = 0
        self.tally = Tally()
        self.speed = Speed()

    @property
    def started(self) -> RequestStarted:
        return self.starts.of(self.id)

    @property
    def prompt(self) -> Prompt:
        return self.starts.prompt(self.id)

    @property
    def prompt_settings(self) -> Prompt:
        """The prompt without its messages, which take time to put together."""
        return self.starts.prompt_settings(self.id)

    @property
    def prompt_ids(self) -> tuple[int, ...]:
        return self.started.prompt_ids

    @property
    def packed_prompt_ids(self) -> "array[int]":
        """The same ids, far cheaper to get where prompts are long. It must not be changed."""
        return self.starts.packed_ids(self.id)

    @property
    def has_prompt_ids(self) -> bool:
        return self.starts.id_count(self.id) > 0

    @property
    def kind(self) -> RequestKind | None:
        """As it was recorded, or else as its prompt and answer show. None if neither tells."""
        if self.outline.kind:
            return self.outline.kind
        if self.ended and self.ended.kind:
            return self.ended.kind
        prompt = self.prompt
        if asked := kind_asked(prompt):
            return asked
        if not (self.ended and prompt.messages):
            return None
        pieces: list[str] = []
        for round_ in self.rounds:
            pieces += [*round_.draft_text[: round_.accepted], round_.token_text]
        answer = "".join(pieces)
        return kind_answered(prompt, answer) if answer else None

    @property
    def turn(self) -> int | None:
        """Which answer of its conversation this is, from 1. None if that is not known."""
        started = self.outline
        if started.turn or started.external or started.author == "client":
            return started.turn  # messages that were decoded from token ids may lack turns
        messages = self.prompt.messages
        if not messages:
            return None
        return 1 + sum(message.role == "assistant" for message in messages[:-1])

    @property
    def conversation(self) -> int:
        """The first request of its conversation. That is itself, if no other was recorded."""
        conversation = self.outline.conversation
        return self.id if conversation is None else conversation

    @property
    def text(self) -> str:
        return "".join(round_.kept_text for round_ in self.rounds)

    @property
    def token_ids(self) -> list[int]:
        ids: list[int] = []
        for round_ in self.rounds:
            ids += round_.kept_ids
        return ids

    @property
    def race_drafts(self) -> History[RaceDrafts]:
        return self._race_drafts or _NO_RACE_DRAFTS

    def add_race_drafts(self, race: int, drafts: RaceDrafts) -> None:
        if self._race_drafts is None:
            self.race = race
            self._race_drafts = History(partial(_SpooledRaceDrafts, self.starts.spool))
        self._race_drafts.append(drafts)

    def add_round(self, round_: Round) -> None:
        self.rounds.append(round_)
        self.tokens += round_.kept
        if not self.segments or self.segments[-1] != round_.segment:
            self.segments += (round_.segment,)
        if round_.seconds is not None:
            self.speed.add(round_.kept, round_.seconds)
        if not round_.estimated:
            self.tally.add_round(round_)

    def add_totals(self, totals: AnswerTotals) -> None:
        self.tokens += totals.tokens
        if not self.segments or self.segments[-1] != totals.segment:
            self.segments += (totals.segment,)
        self.speed.add(totals.timed_tokens, totals.seconds)
        self.tally.add(Tally.of_totals(totals))

    def fork(self) -> "Request":
        fork = copy.copy(self)
        fork.rounds = self.rounds.fork()
        if self._race_drafts:
            fork._race_drafts = self._race_drafts.fork()
        fork.tally = self.tally.copy()
        fork.speed = self.speed.copy()
        return fork

    def mapped(self, change: Callable[[Any], Any]) -> "Request":
        """A copy for reading, whose rounds and raced drafts pass through `change`."""
        mapped = copy.copy(self)
        mapped.rounds = self.rounds.mapped(change)
        mapped.superseded = ()
        if self._race_drafts:
            mapped._race_drafts = self._race_drafts.mapped(change)
        return mapped


class _EndedRequests(PickledList[Request]):
    """The requests that have ended, most of them on disk.

    A request that somebody still holds is given out again, since screens compare by identity.
    """

    __slots__ = ("_held", "_starts")
    OBJECTS_KEPT = 512  # more than the screen and the findings read together

    def __init__(self, spool: Spool) -> None:
        super().__init__(spool)
        self._held: WeakValueDictionary[int, Request] = WeakValueDictionary()

    def append(self, item: Request) -> None:
        self._held[len(self)] = item
        self._starts = item.starts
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
        if request.race_drafts:
            request.race_drafts.storage.spool = self.spool
        return request

    def __getitem__(self, index: int) -> Request:
        request = self._held.get(index)
        if request is None:
            request = self._held[index] = super().__getitem__(index)
        return request


class RequestLedger:
    """The starts and the ended requests. They never change, so all forks share them."""

    def __init__(self, spool: Spool) -> None:
        self.starts = RequestStarts(spool)
        self._ended = _EndedRequests(spool)
        self._ended_at = array("q")  # by the place of its start; -1 while it runs

    def start(self, started: RequestStarted) -> None:
        if self.starts.add(started):
            self._ended_at.append(-1)

    def end(self, request: Request) -> None:
        place = self.starts.place(request.id)
        if self._ended_at[place] < 0:
            self._ended_at[place] = len(self._ended)
            self._ended.append(request)

    def ended(self, place: int) -> Request:
        return self._ended[self._ended_at[place]]


class Requests(Mapping[int, Request]):
    """A session's requests by id, in the order of their start."""

    def __init__(self, spool: Spool) -> None:
        self.ledger = RequestLedger(spool)
        self.ids: History[int] = History(partial(array, "Q"))
        self.in_full: History[int] = History(partial(array, "Q"))  # the ids with single rounds
        self.external: History[int] = History(partial(array, "Q"))  # those that others sent
        self.running: dict[int, Request] = {}

    def start(self, started: RequestStarted) -> None:
        if started.request not in self:
            self.ledger.start(started)
            self.ids.append(started.request)
            if not started.totals_only:
                self.in_full.append(started.request)
            if started.external:
                self.external.append(started.request)
            self.running[started.request] = Request(started.request, self.ledger.starts)

    def recount(self, number: int, rounds: Iterable[Round]) -> None:
        """Replaces a running request's rounds.

        It makes a new Request, so that screens see the change and draw it again.
        """
        old = self.running[number]
        request = self.running[number] = Request(number, old.starts)
        request.superseded = (*old.superseded, old.rounds)
        for round_ in rounds:
            request.add_round(round_)

    def end(self, ended: RequestEnded) -> Request | None:
        request = self.running.pop(ended.request, None)
        if request:
            request.ended = ended
            self.ledger.end(request)
        return request

    @property
    def sample_note(self) -> str:
        """Says how many requests have text, where some were kept as totals."""
        if len(self.in_full) == len(self):
            return ""
        return (
            f"Text and single rounds were kept for {len(self.in_full):,} of "
            f"{plural(len(self), 'request')}, because of --sample or --max-size."
        )

    def place(self, request: int) -> int:
        """How many requests started before that one."""
        return self.ledger.starts.place(request)

    def fork(self) -> "Requests":
        fork = copy.copy(self)
        fork.ids = self.ids.fork()
        fork.in_full = self.in_full.fork()
        fork.external = self.external.fork()
        fork.running = {key: request.fork() for key, request in self.running.items()}
        return fork

    def __getitem__(self, request: int) -> Request:
        if running := self.running.get(request):
            return running
        if request not in self:
            raise KeyError(request)
        return self.ledger.ended(self.place(request))

    def __contains__(self, request: object) -> bool:
        if not isinstance(request, Integral):
            return False
        place = self.ledger.starts.find(int(request))
        # The ledger also has the requests that only a later fork has seen.
        return place is not None and place < len(self.ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids)

    def __len__(self) -> int:
        return len(self.ids)
