"""One life of the engine: load, then serve requests round by round until stopped."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from msgspec.structs import replace

from specview.engine.builtin.process.child import Abandoned, Child, ChildGone
from specview.engine.feed import Feed
from specview.engine.requests.queue import Ending, Job, RequestQueue
from specview.engine.segmenter import Segmenter
from specview.engine.source import EngineOptions
from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.settings import Drafting


@dataclass
class Controls:
    """What the user last asked for. It outlives a launch. Hold `changed` to touch a field."""

    drafting: Drafting
    paused: bool = False
    steps: int = 0
    unannounced: bool = False  # a Configured event is owed
    changed: threading.Condition = field(default_factory=threading.Condition)

    def wake(self) -> None:
        with self.changed:
            self.changed.notify()


class BuiltinLaunch:
    """Asks the child for one round at a time, so every change counts from the very next one."""

    def __init__(
        self, options: EngineOptions, feed: Feed, requests: RequestQueue, controls: Controls
    ) -> None:
        self._options, self._feed = options, feed
        self._requests, self._controls = requests, controls
        self._number = feed.new_launch()
        self._segmenter = Segmenter(feed, options.concurrency)
        self._child = Child(options.env, feed)
        self._drafting = controls.drafting  # what is in force
        self._ready = self._stopping = self._finished = False
        self._loading: str | None = None  # the drafter that a change is waiting for
        self._give_up = threading.Event()
        self._held_seconds = 0.0
        # Whose turn it is comes first. With each, when its last round ended, less the time held.
        self._turns: dict[Job, float | None] = {}

    @property
    def over(self) -> bool:
        return self._stopping or self._finished

    def run(self, previous: threading.Thread | None) -> None:
        if previous:
            previous.join()
            self._requests.open()
        feed, options = self._feed, self._options
        feed.emit(
            ev.LaunchStarted(
                feed.now(), self._number, "torch", options.model, options.kind, self._drafting
            ),
            ev.Stage(feed.now(), "start", "importing torch"),
        )
        failure = None
        try:
            ready = self._child.call("load", options, self._drafting)
            self._ready = True
            feed.emit(replace(ready, t=feed.now(), launch=self._number))
            while task := self._next_task():
                task()
        except SpecviewError as error:
            failure = None if self._stopping else error
        finally:
            self._finish(failure)

    def stop(self) -> None:
        self._stopping = True
        self._controls.wake()
        self._child.kill()

    def cancel_loading(self) -> None:
        if not self._ready:
            self.stop()
        elif self._loading:
            self._give_up.set()

    def drop_unwanted_drafter(self) -> None:
        with self._controls.changed:
            if self._loading and self._loading != self._controls.drafting.drafter:
                self._give_up.set()

    def margin(self, request: int, index: int, token_a: int, token_b: int) -> float | None:
        if not self._ready:
            return None
        margin: float | None = self._child.call("margin", request, index, token_a, token_b)
        return margin

    def _next_task(self) -> Callable[[], None] | None:
        controls = self._controls
        with controls.changed:
            while not self._stopping:
                if job := next((job for job in self._turns if job.cancelled), None):
                    return partial(self._end, job, "cancelled")
                if controls.unannounced:
                    return self._configure
                if job := self._requests.take():
                    return partial(self._admit, job)
                if self._turns and (controls.steps or not controls.paused):
                    controls.steps = max(controls.steps - 1, 0)
                    return partial(self._round, next(iter(self._turns)))
                controls.steps = 0
                with self._holding():
                    controls.changed.wait(0.5)
                self._child.check_alive()
        return None

    def _configure(self) -> None:
        controls = self._controls
        with controls.changed:
            wanted, paused, controls.unannounced = controls.drafting, controls.paused, False
            self._loading = wanted.drafter
            self._give_up.clear()
        try:
            if wanted != self._drafting:
                with self._holding():
                    self._child.call("prepare", wanted, give_up=self._give_up)
                self._drafting = wanted
        except ChildGone:
            raise
        except Abandoned:
            pass
        except SpecviewError as error:
            message = f"{error.message} Going on with {self._drafting.label}."
            self._feed.notice("error", message, error.next_step, error.detail)
        with controls.changed:
            self._loading = None
            if controls.drafting is wanted:
                controls.drafting = self._drafting
        self._feed.emit(ev.Configured(self._feed.now(), self._drafting, paused))

    def _admit(self, job: Job) -> None:
        self._turns[job] = None
        with self._failing(job):
            opened = self._child.call("open", job.request, job.prompt, job.sampling, job.max_tokens)
            self._requests.announce(job, *opened)

    def _round(self, job: Job) -> None:
        with self._failing(job):
            round_, ending = self._child.call("advance", job.request, self._drafting)
            segment = self._segmenter.segment(self._number, self._drafting, job.sampling)
            now = time.monotonic()
            previous, ended = self._turns.pop(job), now - self._held_seconds
            self._turns[job] = ended
            seconds = None if previous is None else round(ended - previous, 6)
            self._feed.emit(replace(round_, t=self._feed.at(now), segment=segment, seconds=seconds))
            if ending:
                self._end(job, ending)

    def _end(self, job: Job, reason: Ending) -> None:
        with suppress(ChildGone):
            self._child.call("release", job.request)
        del self._turns[job]
        self._requests.end(job, reason)

    def _finish(self, failure: SpecviewError | None) -> None:
        self._child.close()
        self._finished = True
        self._requests.engine_gone("cancelled" if self._stopping else "error", failure)
        reason: Literal["stopped", "cancelled", "died", "failed"]
        if self._stopping:
            reason = "stopped" if self._ready else "cancelled"
        else:
            reason = "died" if self._ready else "failed"
        self._feed.emit(ev.LaunchEnded(self._feed.now(), self._number, reason))

    @contextmanager
    def _failing(self, job: Job) -> Iterator[None]:
        """A failure of one request leaves the engine and the others running."""
        try:
            yield
        except ChildGone:
            raise
        except SpecviewError as error:
            self._feed.fail(error)
            self._end(job, "error")

    @contextmanager
    def _holding(self) -> Iterator[None]:
        """Time spent paused or loading a drafter is in no round's seconds."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._held_seconds += time.monotonic() - start
