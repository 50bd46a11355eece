"""Moves through a recording, forwards and backwards, by feeding the fold."""

import itertools
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from specview.sessions.model.events import (
    AnswerTotals,
    AnyEvent,
    Counts,
    Event,
    RequestEnded,
    RequestStarted,
    Round,
    SegmentStarted,
    Trial,
)
from specview.sessions.model.session import Session
from specview.sessions.model.spool import SpooledList
from specview.sessions.store.checkpoints import Checkpoints
from specview.sessions.store.reader import RecordingReader

CHUNK_EVENTS = 1000  # between checkpoints: the most that a seek has to fold
LONGEST_PAUSE = 1.5  # seconds; start-up and thinking time are skipped

_NO_DRAFT = -1
_SAMPLES_A_COLUMN = 97

_decode_chunk = msgspec.json.Decoder(list[AnyEvent]).decode


class Player:
    """Plays a recording. `session` is its state after `step` steps.

    A step is a round, an answer's totals, a reading of the counters or a trial.
    """

    def __init__(
        self, path: Path, chunk_events: int = CHUNK_EVENTS, encoding: str | None = None
    ) -> None:
        self.reader = RecordingReader(path, encoding)
        self.session = Session()
        self.whole = self.session.fork()  # everything indexed so far
        self.caught_up = False
        self.segment_starts: list[int] = []  # as steps
        self._chunk_events = chunk_events
        self._checkpoints = Checkpoints(self.whole)
        self._checkpoints.append(self.whole)
        self._chunks = _Chunks(self.whole)
        self._tail: list[Event] = []
        self._step_events = array("I")
        self._step_rates = array("b")  # percent accepted, or _NO_DRAFT
        self._step_rejections = bytearray()
        self._position = 0  # events folded into `session`
        self._clock = 0.0

    def close(self) -> None:
        self.reader.close()

    @property
    def steps(self) -> int:
        return len(self._step_events)

    @property
    def step(self) -> int:
        return bisect_left(self._step_events, self._position)

    @property
    def at_end(self) -> bool:
        return self._position == self._events

    def index(self, limit: int | None = None) -> int:
        """Reads up to `limit` more events, also ones written since. Returns how many."""
        before = self._events
        for event in itertools.islice(self.reader.stored_events(), limit):
            self._note_step(event)
            self.whole.apply(event)
            self._tail.append(event)
            if len(self._tail) == self._chunk_events:
                self._chunks.append(self._tail)
                self._checkpoints.append(self.whole)
                self._tail = []
        self.caught_up = self._events - before != limit
        return self._events - before

    def seek(self, step: int) -> None:
        if step >= self.steps:
            target = self._events
        elif step > 0:
            target = self._step_events[step - 1] + 1
        else:
            target = self._step_events[0]
        chunk = target // self._chunk_events
        if not chunk * self._chunk_events <= self._position <= target:
            self.session = self._checkpoints[chunk]
            self._position = chunk * self._chunk_events
        for event in itertools.islice(self._events_from(self._position), target - self._position):
            self.session.apply(event)
        self._position = target
        self._clock = self.session.t

    def play(self, seconds: float) -> None:
        """Lets that much recorded time pass, as far as one chunk of events goes."""
        self._clock += seconds
        for event in itertools.islice(self._events_from(self._position), self._chunk_events):
            if event.t > self._clock:
                self._clock = max(self._clock, event.t - LONGEST_PAUSE)
                return
            self.session.apply(event)
            self._position += 1
        self._clock = self.session.t

    def next_rejection(self, backwards: bool = False) -> int | None:
        """The nearest other step that has a rejection, or None."""
        if backwards:
            index = self._step_rejections.rfind(1, 0, max(self.step - 1, 0))
        else:
            index = self._step_rejections.find(1, self.step)
        return index + 1 if index >= 0 else None

    def search(self, text: str) -> Iterator[int | None]:
        """Yields the steps that complete `text` in an answer, ignoring case.

        The search starts at the present step and wraps around. It also yields None now and then, so
        that the caller can stay responsive.
        """
        wanted, start = text.casefold(), self._position
        lead_in = max(start - self._chunk_events, 0)  # a match may begin before this step
        for first, begin, end in ((lead_in, start, self._events), (0, 0, start)):
            tails: dict[int, str] = {}
            for at, event in zip(range(first, end), self._events_from(first), strict=False):
                if at % self._chunk_events == 0:
                    yield None
                if isinstance(event, Round):
                    recent = tails.get(event.request, "") + event.kept_text.casefold()
                    if at >= begin and wanted in recent:
                        yield bisect_left(self._step_events, at) + 1
                    tails[event.request] = recent[max(len(recent) - len(wanted) + 1, 0) :]

    def last_step_of(self, request: int) -> Iterator[int | None]:
        """Yields None now and then, as `search` does, and last the step that ends that answer."""
        last = 0
        for at, event in enumerate(self._events_from(0)):
            if at % self._chunk_events == 0:
                yield None
            if getattr(event, "request", None) == request:
                if isinstance(event, RequestEnded):
                    break
                last = at
        yield bisect_left(self._step_events, last) + 1

    def acceptance(self, columns: int) -> list[float | None]:
        """The mean acceptance in each column of a timeline, sampled where it is long."""
        means: list[float | None] = []
        for column in range(columns):
            start = column * self.steps // columns
            end = max((column + 1) * self.steps // columns, start + 1)
            stride = (end - start) // _SAMPLES_A_COLUMN + 1
            rates = [rate for rate in self._step_rates[start:end:stride] if rate != _NO_DRAFT]
            means.append(sum(rates) / len(rates) / 100 if rates else None)
        return means

    @property
    def _events(self) -> int:
        return len(self._chunks) * self._chunk_events + len(self._tail)

    def _events_from(self, position: int) -> Iterator[Event]:
        first, skipped = divmod(position, self._chunk_events)
        for chunk in range(first, len(self._chunks) + 1):
            events = self._chunks[chunk] if chunk < len(self._chunks) else self._tail
            yield from events[skipped:]
            skipped = 0

    def _note_step(self, event: Event) -> None:
        if isinstance(event, Round | AnswerTotals | Counts | Trial):
            is_estimate = isinstance(event, Round) and event.estimated
            rate = _NO_DRAFT
            if event.drafted and not is_estimate:
                rate = min(100 * event.accepted // event.drafted, 100)
            self._step_events.append(self._events)
            self._step_rates.append(rate)
            self._step_rejections.append(isinstance(event, Round) and event.has_rejection)
        elif isinstance(event, SegmentStarted):
            self.segment_starts.append(self.steps)


class _Chunks(SpooledList[list[Event]]):
    """The events between checkpoints. Prompts are left out, since `whole` holds them."""

    OBJECTS_KEPT = 1

    def __init__(self, whole: Session) -> None:
        super().__init__(whole.spool)
        self._starts = whole.requests.ledger.starts

    def pack(self, item: list[Event]) -> bytes:
        events = []
        for event in item:
            if isinstance(event, RequestStarted):
                event = RequestStarted(event.t, event.request)
            events.append(event)
        return zlib.compress(msgspec.json.encode(events), 1)

    def unpack(self, packed: bytes) -> list[Event]:
        events: list[Event] = []
        for event in _decode_chunk(zlib.decompress(packed)):
            if isinstance(event, RequestStarted):
                event = replace(self._starts.outline(event.request), t=event.t)
            events.append(event)
        return events
