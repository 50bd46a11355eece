"""Runs prompts on one clean launch, and times them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from specview.engine.feed import Feed
from specview.engine.source import Source
from specview.engine.sweep.plan import SweepPlan, cycled
from specview.sessions.errors import SpecviewError
from specview.sessions.events import Event, GpuSample, LogLine, Round, Trial
from specview.sessions.request import Request
from specview.sessions.segment import Segment
from specview.sessions.session import Session
from specview.sessions.settings import Prompt
from specview.sessions.tally import Speed, Tally

WARM_UP_TOKENS = 32
STALL_SECONDS = 900.0
_POLL_SECONDS = 0.25


class Cancelled(Exception):
    pass


class EngineFailed(Exception):
    """The cause is in the source's own error Notice."""

    def __init__(self, prompt: Prompt | None = None) -> None:
        self.prompt = prompt


class SessionWaiter:
    """Apart from `cancel`, only the sweep's thread may use it, or read its session."""

    def __init__(self, feed: Feed, session: Session, on_fold: Callable[[], None]) -> None:
        self.session = session
        self.cancelled = False
        self._on_fold = on_fold
        self._inbox: deque[Event] = deque()
        self._wake = threading.Event()
        self._last_sign_of_life = time.monotonic()
        self.stop_listening = feed.listen(self._hear)

    def cancel(self) -> None:
        self.cancelled = True
        self._wake.set()

    def fold(self) -> None:
        while self._inbox:
            event = self._inbox.popleft()
            self.session.apply(event)
            if not isinstance(event, LogLine | GpuSample):
                self._last_sign_of_life = time.monotonic()
        self._on_fold()

    def wait_for(self, condition: Callable[[], object], *, may_stall: bool = False) -> None:
        """A start may be silent for long, as when it downloads; a running engine may not."""
        self._last_sign_of_life = time.monotonic()
        while True:
            self._wake.clear()
            self.fold()
            if self.cancelled:
                raise Cancelled
            if condition():
                return
            if not may_stall and time.monotonic() - self._last_sign_of_life > STALL_SECONDS:
                raise SpecviewError(
                    f"The engine gave no token for {STALL_SECONDS / 60:.0f} minutes.",
                    "Try the setting with `specview run`, and read the engine's log there.",
                )
            self._wake.wait(_POLL_SECONDS)

    def _hear(self, events: Sequence[Event]) -> None:
        self._inbox.extend(events)
        # Waking for every round would take time from an engine in this process.
        if not all(isinstance(event, Round | LogLine) for event in events):
            self._wake.set()


class TimedLaunch:
    def __init__(self, plan: SweepPlan, source: Source, waiter: SessionWaiter) -> None:
        self.answers: list[Request] = []
        self._plan, self._source, self._waiter = plan, source, waiter
        self._session = waiter.session
        self._earlier_launches = set(self._session.launches)

    def start(self) -> None:
        self._source.start()
        self._waiter.wait_for(self._is_ready, may_stall=True)

    def warm_up(self, concurrency: int) -> None:
        """Fills the batch once, so that compiling and first allocations are never timed."""
        prompts = cycled(self._plan.prompts, concurrency)
        self.answer(prompts, min(self._plan.max_tokens or WARM_UP_TOKENS, WARM_UP_TOKENS))

    def answer(self, prompts: Sequence[Prompt], max_tokens: int | None) -> None:
        sampling, requests = self._plan.sampling, self._session.requests
        numbers = [self._source.submit(prompt, sampling, max_tokens) for prompt in prompts]
        for prompt, number in zip(prompts, numbers, strict=True):
            self._waiter.wait_for(partial(self._has_ended, number))
            ended = requests[number].ended
            if ended and ended.reason not in ("stop", "length"):
                raise EngineFailed(prompt)
            self.answers.append(requests[number])

    def trial(self, category: str | None, prompts: Sequence[Prompt], repeat: int) -> Trial:
        """What the segment gained meanwhile: no prefill, and time that requests share only once."""
        earlier_speed, earlier = self._totals()
        self.answer(prompts, self._plan.max_tokens)
        speed, tally = self._totals()
        if not self._segments():
            raise SpecviewError("The engine gave no tokens.", "Try it with `specview run`.")
        earlier.widen(len(tally.accepted_at))
        return Trial(
            self._source.feed.now(),
            self._segments()[-1].id,
            speed.tokens - earlier_speed.tokens,
            round(max(speed.seconds - earlier_speed.seconds, 0.0), 6),
            repeat,
            category,
            self._plan.workload,
            tally.rounds - earlier.rounds,
            tally.drafted - earlier.drafted,
            tally.accepted - earlier.accepted,
            tuple(
                now - then for now, then in zip(tally.accepted_at, earlier.accepted_at, strict=True)
            ),
        )

    def _has_ended(self, number: int) -> bool:
        request = self._session.requests.get(number)
        return self._is_ready() and bool(request and request.ended)

    def _is_ready(self) -> bool:
        launch = self._session.launch
        if launch is None or launch.started.launch in self._earlier_launches:
            return False
        if launch.ended:
            raise EngineFailed
        return launch.ready is not None

    def _segments(self) -> list[Segment]:
        launches = self._session.launches.keys() - self._earlier_launches
        return [one for one in self._session.segments.values() if one.started.launch in launches]

    def _totals(self) -> tuple[Speed, Tally]:
        speed, segments = Speed(), self._segments()
        for segment in segments:
            speed.add(segment.stream_speed.tokens, segment.stream_speed.seconds)
        return speed, Tally.total(segment.seen for segment in segments)
