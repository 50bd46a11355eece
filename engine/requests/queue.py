"""Our requests, from `submit` to their one RequestEnded."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from specview.engine.feed import Feed
from specview.engine.source import Source
from specview.sessions.errors import SpecviewError
from specview.sessions.events import RequestEnded, RequestStarted
from specview.sessions.settings import Prompt, Sampling

Ending = Literal["stop", "length", "cancelled", "error"]


@dataclass(eq=False)
class Job:
    request: int
    prompt: Prompt
    sampling: Sampling
    max_tokens: int | None
    announced: bool = False
    cancelled: bool = False


class RequestQueue:
    """Safe from any thread. It emits with no lock held, since a listener may call back."""

    def __init__(self, feed: Feed, concurrency: int, wake: Callable[[], None]) -> None:
        """`wake` tells the engine that there is a job to take, or a cancelled one to end."""
        self._feed, self._concurrency, self._wake = feed, max(concurrency, 1), wake
        self._lock = threading.Lock()
        self._waiting: dict[int, Job] = {}
        self._running: dict[int, Job] = {}
        self._refusal: Ending | None = None  # how a new job ends, while no engine will take it

    def __bool__(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, job: Job) -> None:
        with self._lock:
            if not (refusal := self._refusal):
                self._waiting[job.request] = job
        if refusal == "error":
            self._feed.notice("error", "The engine is not running.", "Restart it, and ask again.")
        if refusal:
            self.end(job, refusal)
        self._wake()

    def cancel(self, request: int | None) -> None:
        """Ends waiting jobs at once. Running ones are marked, for the engine to end."""
        with self._lock:
            for job in (*self._running.values(), *self._waiting.values()):
                job.cancelled |= request in (None, job.request)
            dropped = [self._waiting.pop(n) for n, job in [*self._waiting.items()] if job.cancelled]
        for job in dropped:
            self.end(job, "cancelled")
        self._wake()

    def take(self) -> Job | None:
        """The oldest waiting job, if there is room for it to run."""
        with self._lock:
            if not self._waiting or len(self._running) >= self._concurrency:
                return None
            request = next(iter(self._waiting))
            job = self._running[request] = self._waiting.pop(request)
            return job

    def put_back(self, job: Job) -> None:
        """An interrupted job waits in its old place for the next engine, unless it is cancelled."""
        with self._lock:
            if not job.cancelled:
                self._waiting[job.request] = self._running.pop(job.request)
                self._waiting = dict(sorted(self._waiting.items()))
                return
        self.end(job, "cancelled")

    def announce(self, job: Job, prompt_tokens: int | None = None, thinking: bool = False) -> None:
        if not job.announced:
            job.announced, now = True, self._feed.now()
            self._feed.emit(
                RequestStarted(now, job.request, job.prompt, prompt_tokens, thinking=thinking)
            )

    def end(self, job: Job, reason: Ending) -> None:
        with self._lock:
            self._running.pop(job.request, None)
        self.announce(job)
        self._feed.emit(RequestEnded(self._feed.now(), job.request, reason))

    def open(self) -> None:
        """An engine is on its way, so new jobs wait for it."""
        self._refusal = None

    def engine_gone(self, reason: Ending, cause: SpecviewError | None = None) -> None:
        """Ends every job. Until `open`, a new one fails at once."""
        self._end_all(reason, "error", cause)

    def close(self) -> None:
        self._end_all("cancelled", "cancelled", None)

    def _end_all(self, reason: Ending, refusal: Ending, cause: SpecviewError | None) -> None:
        with self._lock:
            jobs = [*self._running.values(), *self._waiting.values()]
            self._running, self._waiting, self._refusal = {}, {}, refusal
        if cause:
            self._feed.fail(cause)
        for job in jobs:
            self.end(job, "cancelled" if job.cancelled else reason)


class QueuedSource(Source):
    def __init__(self, feed: Feed, concurrency: int) -> None:
        super().__init__(feed)
        self._requests = RequestQueue(feed, concurrency, self._wake)

    def submit(self, prompt: Prompt, sampling: Sampling, max_tokens: int | None = None) -> int:
        job = Job(self.feed.new_request(), prompt, sampling, max_tokens)
        self._requests.add(job)
        return job.request

    def cancel(self, request: int | None = None) -> None:
        self._requests.cancel(request)

    @abstractmethod
    def _wake(self) -> None:
        """Makes the engine look at the queue. Called from any thread."""
