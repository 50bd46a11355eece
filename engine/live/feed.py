"""The one path that events take from a source to the recording and the screen."""

import atexit
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue

import msgspec

from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import (
    Event,
    Level,
    Notice,
    RequestStarted,
    Round,
    SegmentStarted,
)
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, LoadLevel, Sampling, Setting
from specview.sessions.store.thinning import Thinner, sampler
from specview.sessions.store.writer import Recorder

Listener = Callable[[Sequence[Event]], None]
_Inbox = SimpleQueue[Sequence[Event]]  # for one reader, on a thread of its own

SLOW_DISK_EVENTS = 10_000  # with this many events waiting for the disk, the user is warned
MAX_UNSAVED_EVENTS = 200_000  # with this many the recording ends, so that memory stays bounded
ROUNDS_HELD = 64  # few enough that folding them never holds up an arrival or a timestamp
_SECONDS_HELD = 0.1
_SECONDS_BETWEEN_WRITES = 0.02  # a write for each round would keep the GIL from the screen
_RECORDING_IS_FULL = (
    "The recording has reached --max-size. Later requests count in its figures, and their text "
    "and single rounds are not kept."
)


class Feed:
    """Gives every listener the same events in the same order.

    Safe from any thread. Several sources may share one, as in a sweep.
    """

    def __init__(
        self, recorder: Recorder | None = None, resume: Session | None = None, sample: float = 1.0
    ) -> None:
        """`sample` is the share of other clients' requests whose text and rounds are kept."""
        self.path = recorder.path if recorder else None
        self.sample = sample
        self._recorder = recorder
        self._is_sampled = sampler(sample)
        # Done here, and not only in the file, since a live session keeps its rounds on disk too.
        self._thinner = None
        if sample < 1 or (recorder and recorder.max_bytes):
            self._thinner = Thinner(self._keeps_in_full)
        self._keeps_text = bool(recorder and recorder.keeps_text)
        resume = resume or Session()
        self._origin = time.monotonic() - resume.t
        self.new_launch = itertools.count(max(resume.launches, default=0) + 1).__next__
        self.new_segment = itertools.count(max(resume.segments, default=0) + 1).__next__
        self.new_request = itertools.count(max(resume.requests, default=0) + 1).__next__
        # Set by a sweep: what it measures now, and the sampling if all its prompts have the same.
        self.measuring: tuple[Setting, Sampling | None] | None = None
        self.lock = threading.RLock()  # held while listeners run, so it guards their state too
        self._held: list[Round] = []  # by `emit_soon`
        self._undelivered: deque[Sequence[Event]] = deque()
        self._delivering = False
        self._inbox = _Inbox()
        self._saver = _Saver(recorder, self) if recorder else None
        self._listeners: tuple[Listener, ...] = (self._inbox.put,)
        if self._saver:
            self.listen(self._saver.put)

    @property
    def recording_failed(self) -> bool:
        return bool(self._saver and self._saver.failed)

    @property
    def records_text(self) -> bool:
        return self._keeps_text and not self.recording_failed

    @property
    def takes_clients_text(self) -> bool:
        """Whether the text of another client's next request may be recorded."""
        return self.records_text and self.sample > 0 and not self._is_full

    @property
    def _is_full(self) -> bool:
        return bool(self._recorder and self._recorder.is_full)

    def _keeps_in_full(self, started: RequestStarted) -> bool:
        return not started.external or (self._is_sampled() and not self._is_full)

    def now(self) -> float:
        return self.at(time.monotonic())

    def at(self, monotonic: float) -> float:
        """The run's time for a `time.monotonic()` reading taken on this machine."""
        if monotonic <= self._origin:
            return 0.0
        return round(monotonic - self._origin, 6)

    def monotonic(self, t: float) -> float:
        """The `time.monotonic()` reading for a time of the run."""
        return self._origin + t

    def emit(self, *events: Event) -> None:
        """Delivers events to every listener.

        A listener may call into a source, so never emit while holding a lock that a source takes.
        """
        with self.lock:
            batch = [*self._held, *events]
            self._held.clear()
            if self._thinner is None:
                self._deliver(batch)
            elif thinned := self._thinner.thin(batch):
                self._deliver(thinned)

    def emit_soon(self, rounds: Sequence[Round]) -> None:
        """Holds rounds back, to deliver several at once, which takes far less CPU under load.

        The order of events stays the same, since the next `emit` delivers them first.
        """
        with self.lock:
            held = self._held
            held += rounds
            if len(held) >= ROUNDS_HELD or (held and held[-1].t - held[0].t > _SECONDS_HELD):
                self.emit()

    def _deliver(self, events: Sequence[Event]) -> None:
        """The caller holds the lock."""
        self._undelivered.append(events)
        # If a listener emits, its events wait until all listeners have the current batch.
        if self._delivering:
            return
        try:
            self._delivering = True
            while self._undelivered:
                batch = self._undelivered.popleft()
                for listener in self._listeners:
                    listener(batch)
        finally:
            self._delivering = False

    def notice(self, level: Level, message: str, next_step: str = "", detail: str = "") -> None:
        self.emit(Notice(self.now(), level, message, next_step, detail))

    def fail(self, error: SpecviewError) -> None:
        self.notice("error", error.message, error.next_step, error.detail)

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Adds a listener, and returns a function that removes it.

        The listener runs on the emitting thread, and must not block.
        """

        def stop() -> None:
            with self.lock:
                self._listeners = tuple(other for other in self._listeners if other is not listener)

        with self.lock:
            self._listeners += (listener,)
        return stop

    def drain(self, wait: float = 0) -> list[Event]:
        """All events since the last call, waiting up to `wait` seconds for the first."""
        return _take(self._inbox, wait)

    def close(self) -> None:
        """Returns once the recording is on the disk."""
        with self.lock:
            if self._held:
                self.emit()
            if self._thinner and (totals := self._thinner.release_all()):
                self._deliver(totals)
        if self._saver:
            self._saver.close()


class Segmenter:
    """Assigns rounds to segments: one for each sampling, and new ones when the setting changes."""

    def __init__(self, feed: Feed, concurrency: int | None) -> None:
        self._feed = feed
        self._default_setting = Setting(load=LoadLevel(concurrency))
        self._setting: tuple[int, Drafting, Setting] | None = None
        self._segments: dict[Sampling | None, int] = {}

    def segment(self, launch: int, drafting: Drafting, sampling: Sampling | None) -> int:
        """The segment of a round, given the setting that the engine really used for it."""
        planned = self._default_setting
        if self._feed.measuring:
            planned, sampling = self._feed.measuring
        if self._setting != (launch, drafting, planned):
            self._setting = (launch, drafting, planned)
            self._segments = {}
        if sampling not in self._segments:
            number = self._feed.new_segment()
            self._segments[sampling] = number
            now = self._feed.now()
            fields = msgspec.structs.asdict(planned.load)
            fields |= {"variant": planned.variant, "against": planned.against}
            self._feed.emit(SegmentStarted(now, number, launch, drafting, sampling, **fields))
        return self._segments[sampling]


def _take(inbox: _Inbox, wait: float = 0) -> list[Event]:
    """The events so far, waiting up to `wait` seconds for the first. An empty batch ends a wait."""
    try:
        events = list(inbox.get(timeout=wait))
    except Empty:
        return []
    for _ in range(inbox.qsize()):
        events += inbox.get_nowait()
    return events


class _Saver:
    """Writes the recording on its own thread, so that only that thread waits for the disk."""

    def __init__(self, recorder: Recorder, feed: Feed) -> None:
        self.failed = False
        self._recorder = recorder
        self._feed = feed
        self._inbox = _Inbox()
        self._received = 0
        self._saved = 0
        self._warned = False  # of a slow disk
        self._ending = False
        self._thread = threading.Thread(target=self._run, name="specview-saver", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def put(self, events: Sequence[Event]) -> None:
        if self._ending:
            return
        unsaved = self._received - self._saved
        path = self._recorder.path
        if unsaved >= MAX_UNSAVED_EVENTS:
            message = f"The disk under {path} is {unsaved:,} events behind."
            self._give_up(SpecviewError(message, "Record to a faster one with --save FILE."))
            return
        self._received += len(events)
        self._inbox.put(events)
        if unsaved >= SLOW_DISK_EVENTS and not self._warned:
            self._warned = True
            message = f"The disk under {path} is slow, and the recording is behind the screen."
            self._notify("warning", message, "Quitting will wait for it.")

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._feed.lock:
            self._ending = True
        self._inbox.put(())
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._ending:
                self._save(_take(self._inbox, wait=1))
                time.sleep(_SECONDS_BETWEEN_WRITES)
            self._save(_take(self._inbox))
            self._recorder.finish()
        except SpecviewError as error:
            self._give_up(error)
        finally:
            self._recorder.close()

    def _save(self, events: Sequence[Event]) -> None:
        was_full = self._recorder.is_full
        self._recorder.write(events)
        if self._recorder.is_full and not was_full:
            self._feed.notice("warning", _RECORDING_IS_FULL)
        self._saved += len(events)
        if self._warned and self._saved == self._received and not self._ending:
            self._warned = False
            self._notify("info", "The recording has caught up.")

    def _give_up(self, error: SpecviewError) -> None:
        self.failed = True
        self._ending = True
        message = f"{error.message} The recording is whole up to here, and ends here."
        self._notify("error", message, error.next_step)

    def _notify(self, level: Level, message: str, next_step: str = "") -> None:
        self._feed.emit(Notice(self._feed.now(), level, message, next_step, topic="recording"))
