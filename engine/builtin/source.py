"""The built-in engine as a source. torch is imported only in its child process."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from msgspec.structs import replace

from specview.engine.builtin.defaults import require_torch
from specview.engine.builtin.drafting import residents_of, settle
from specview.engine.builtin.process.child import CallAbandoned, ChildGone, EngineChild
from specview.engine.live.feed import Feed, Segmenter
from specview.engine.live.requests import NOT_RUNNING, Ending, Job, QueuedSource
from specview.engine.live.source import EngineOptions
from specview.engine.live.suspension import SuspensionWatch
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting, Prompt, Sampling

_MOST_ROUNDS_BETWEEN_STEPS = 16
_STEPS_PER_SPACING = 6  # after this many timed steps, they move one round further apart


def _decode_step_turns() -> Iterator[bool]:
    """Whether to time a decode step after each round of a segment: often at first, then seldom."""
    for steps in itertools.count():
        skipped = min(steps // _STEPS_PER_SPACING, _MOST_ROUNDS_BETWEEN_STEPS - 1)
        yield from itertools.repeat(False, skipped)
        yield True


class BuiltinSource(QueuedSource):
    """Asks the child for one round at a time, so every change counts from the very next one."""

    honoured = ("max_tokens", "tools", "chat_template_kwargs", *Sampling.__struct_fields__)

    def __init__(self, options: EngineOptions, feed: Feed) -> None:
        super().__init__(feed, options.concurrency)
        if options.vllm_args or options.port is not None:
            raise UsageError(
                "The built-in engine takes no vLLM arguments and serves no API.",
                "Leave them out, or use vLLM: --engine vllm.",
            )
        self._options = options
        self._changed = threading.Condition()  # guards what callers ask for, from any thread
        self._wanted = settle(options.drafting, options.model)
        residents = residents_of(options)
        self._racers = tuple(residents) if options.race else ()
        self._paused = False
        self._steps = 0  # single rounds that were asked for while paused
        self._unannounced = False  # a Configured event is owed
        self._loading: str | None = None  # the drafter that a change is waiting for
        self._give_up = threading.Event()
        self._newest: EngineChild | None = None
        self._thread: threading.Thread | None = None
        self._held_seconds = 0.0  # time that belongs to no round; see `_holding`
        self._watch = SuspensionWatch()
        self._decode_steps: dict[int, Iterator[bool]] | None = None  # by segment, once asked for

    def start(self) -> None:
        require_torch()
        with self._changed:
            if self._newest is None or self._newest.killed:
                self._requests.open()
                self._newest = EngineChild(self._options.env, self.feed)
                launch = partial(self._launch, self._newest, self._thread)
                self._thread = threading.Thread(target=launch, name="builtin-engine", daemon=True)
                self._thread.start()

    def configure(self, drafting: Drafting) -> None:
        settled = settle(drafting, self._options.model)
        with self._changed:
            self._wanted = settled
            self._unannounced = True
            if self._loading and self._loading != settled.drafter:
                self._give_up.set()
            self._changed.notify()

    def cancel_launch(self) -> None:
        if self._newest and not self._newest.loaded:
            self._newest.kill()
        elif self._loading:
            self._give_up.set()

    def pause(self, paused: bool) -> None:
        with self._changed:
            self._paused = paused
            self._steps = 0
            self._unannounced = True
            self._changed.notify()

    def step(self) -> None:
        with self._changed:
            if not self._paused:
                self._paused = True
                self._unannounced = True
            if self._requests:
                self._steps += 1
            self._changed.notify()

    def time_decode_steps(self) -> bool:
        if self._decode_steps is None:
            self._decode_steps = defaultdict(_decode_step_turns)
        return True

    def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
        return self._scores("score", ids, start, top)

    def decode_greedily(self, ids: Sequence[int], count: int, top: int) -> list[TokenScore]:
        return self._scores("decode_greedily", ids, count, top)

    def _scores(self, method: str, *arguments: object) -> list[TokenScore]:
        if not (self._newest and self._newest.loaded):
            raise SpecviewError(NOT_RUNNING)
        return list(self._newest.call(method, *arguments))

    def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        with suppress(SpecviewError):
            if self._newest and self._newest.loaded:
                return tuple(self._newest.call("tokenize", prompt))
        return ()

    def close(self) -> None:
        if self._newest:
            self._newest.kill()
        self._wake()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()
        self._requests.close()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify()

    # The rest runs on a launch's own thread, which waits for that of the launch before.

    def _launch(self, child: EngineChild, previous: threading.Thread | None) -> None:
        if previous:
            previous.join()
            self._requests.open()
        feed, options = self.feed, self._options
        self._child = child
        self._number = feed.new_launch()
        self._segmenter = Segmenter(feed, options.concurrency)
        self._drafting = self._wanted  # the setting in force
        self._unannounced = True
        # The running jobs in round-robin order, each with the end of its last round on a clock
        # that leaves out the held time.
        self._turns: dict[Job, float | None] = {}
        feed.emit(
            ev.LaunchStarted(
                feed.now(), self._number, "torch", options.model, options.kind, self._drafting
            ),
            ev.Stage(feed.now(), "start", "importing torch"),
        )
        failure = None
        try:
            ready = child.call("load", options, self._drafting)
            child.loaded = True
            feed.emit(replace(ready, t=feed.now(), launch=self._number))
            if self._racers:
                feed.emit(ev.RaceStarted(feed.now(), self._number, self._racers))
            while task := self._next_task():
                task()
        except SpecviewError as error:
            failure = error
        finally:
            self._finish(failure)

    def _next_task(self) -> Callable[[], None] | None:
        with self._changed:
            while not self._child.killed:
                for running in self._turns:
                    if running.cancelled:
                        return partial(self._end, running, "cancelled")
                if self._unannounced:
                    return self._apply_change
                if job := self._requests.take():
                    return partial(self._admit, job)
                if self._turns and (self._steps or not self._paused):
                    self._steps = max(self._steps - 1, 0)
                    return partial(self._round, next(iter(self._turns)))
                self._steps = 0
                with self._holding():
                    self._changed.wait(0.5)
                self._child.check_alive()
        return None

    def _apply_change(self) -> None:
        with self._changed:
            wanted = self._wanted
            paused = self._paused
            self._unannounced = False
            self._loading = wanted.drafter
            self._give_up.clear()
        try:
            if wanted != self._drafting:
                with self._holding(), suppress(CallAbandoned):
                    self._child.call("prepare", wanted, give_up=self._give_up)
                    self._drafting = wanted
        except ChildGone:
            raise
        except SpecviewError as error:
            message = f"{error.message} Going on with {self._drafting.label}."
            self.feed.notice("error", message, error.next_step, error.detail)
        with self._changed:
            self._loading = None
            if self._wanted is wanted:
                self._wanted = self._drafting
        self.feed.emit(ev.Configured(self.feed.now(), self._drafting, paused))

    def _admit(self, job: Job) -> None:
        self._turns[job] = None
        with self._failing(job):
            opened = self._child.call("open", job.request, job.prompt, job.sampling, job.max_tokens)
            self._requests.announce(job, *opened)

    def _round(self, job: Job) -> None:
        with self._failing(job):
            asked = time.monotonic()
            with self._watch.watching() as suspension:
                round_, ending = self._child.call("advance", job.request, self._drafting)
            segment = self._segmenter.segment(self._number, self._drafting, job.sampling)
            now = time.monotonic()
            if suspension.seconds:
                # The child may have stood still too, so its own timings count for nothing.
                round_ = replace(round_, draft_seconds=None, verify_seconds=None)
                self._held_seconds += min(suspension.seconds, now - asked)
            previous = self._turns.pop(job)
            ended = now - self._held_seconds
            self._turns[job] = ended  # and the job goes to the back of the line
            seconds = None if previous is None else round(ended - previous, 6)
            self.feed.emit(replace(round_, t=self.feed.at(now), segment=segment, seconds=seconds))
            if self._racers:
                with self._holding():
                    self._emit_drafts(self._child.call("race", round_, self._drafting))
            if ending:
                self._end(job, ending)
            elif self._drafting.k and round_.verify_seconds:
                self._time_decode_step(job, segment)

    def _time_decode_step(self, job: Job, segment: int) -> None:
        if self._decode_steps is not None and next(self._decode_steps[segment]):
            with self._holding(), self._watch.watching() as suspension:
                seconds = self._child.call("time_decode_step", job.request)
            if not suspension.seconds:
                self.feed.emit(ev.TimedDecodeStep(self.feed.now(), segment, round(seconds, 6)))

    def _emit_drafts(self, scored: list[ev.RaceDrafts]) -> None:
        for drafts in scored:
            self.feed.emit(replace(drafts, t=self.feed.now()))

    def _end(self, job: Job, reason: Ending) -> None:
        with suppress(ChildGone):
            self._emit_drafts(self._child.call("release", job.request))
        del self._turns[job]
        self._requests.end(job, reason)

    def _finish(self, failure: SpecviewError | None) -> None:
        stopped = self._child.killed
        loaded = self._child.loaded
        self._child.close()
        reason: Literal["stopped", "cancelled", "died", "failed"]
        if stopped:
            self._requests.engine_gone("cancelled")
            reason = "stopped" if loaded else "cancelled"
        else:
            self._requests.engine_gone("error", failure)
            reason = "died" if loaded else "failed"
        self.feed.emit(ev.LaunchEnded(self.feed.now(), self._number, reason))

    @contextmanager
    def _failing(self, job: Job) -> Iterator[None]:
        """A failure of one request leaves the engine and the others running."""
        try:
            yield
        except ChildGone:
            raise
        except SpecviewError as error:
            self.feed.fail(error)
            self._end(job, "error")

    @contextmanager
    def _holding(self) -> Iterator[None]:
        """Keeps time out of the rounds' seconds: a pause, a load, a race, a timed decode step."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._held_seconds += time.monotonic() - start
