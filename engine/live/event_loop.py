"""The event loop of a source that answers over HTTP, and the tasks that answer on it."""

import asyncio
import concurrent.futures
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from specview.engine.live.feed import Feed
from specview.engine.live.requests import NOT_RUNNING, Ending, Job, RequestQueue, as_failure
from specview.sessions.errors import SpecviewError

_CANCEL_AGAIN_SECONDS = 0.25
_ASK_TIMEOUT_SECONDS = 300

Result = TypeVar("Result")


def _new_loop(busy: bool) -> asyncio.AbstractEventLoop:
    """uvloop takes less CPU for each chunk, but importing it would delay a run's first frame."""
    if not busy:
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class LoopThread:
    """An event loop that runs `main` on its own thread. Calls posted after `close` are dropped."""

    def __init__(self, name: str, main: Coroutine[Any, Any, None], *, busy: bool = False) -> None:
        """A `busy` loop carries the load of a sweep."""
        self.closed = False
        self._loop = _new_loop(busy)
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=(main,), name=name, daemon=True)
        self._thread.start()

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        with self._lock:
            if not self.closed:
                self._loop.call_soon_threadsafe(action, *arguments)

    def ask(self, work: Coroutine[Any, Any, Result]) -> Result | None:
        """Runs `work` on the loop and waits for its result; None if it fails or times out."""
        try:
            return self.call(work, _ASK_TIMEOUT_SECONDS)
        except (SpecviewError, TimeoutError):
            return None

    def call(self, work: Coroutine[Any, Any, Result], timeout: float | None = None) -> Result:
        """Runs `work` on the loop, and returns its result or raises its error."""
        with self._lock:
            if self.closed:
                work.close()
                raise SpecviewError(NOT_RUNNING)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(timeout)
        except concurrent.futures.CancelledError:
            raise SpecviewError(NOT_RUNNING) from None

    def close(self, end_main: Callable[[], None]) -> None:
        self.post(end_main)
        self.closed = True
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self, main: Coroutine[Any, Any, None]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(main)
            finally:
                with self._lock:
                    self.closed = True


class RequestTasks(ABC):
    """Answers the queue's jobs between `resume` and `suspend`. Used on the loop's thread."""

    def __init__(self, requests: RequestQueue, feed: Feed) -> None:
        self._requests = requests
        self._feed = feed
        self._serving = False
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        # The jobs that are inside `_answer`, and whether each one's task has been cancelled.
        self._answering: dict[Job, bool] = {}

    @abstractmethod
    async def _answer(self, job: Job) -> Ending | None:
        """Streams one answer, and returns None if interrupted. A task is cancelled only in here."""

    @abstractmethod
    async def _settle(self) -> None:
        """Emits the Counts that cover an answer, before that answer ends."""

    def resume(self) -> None:
        self._serving = True
        self.advance()

    def advance(self) -> None:
        """Interrupts the cancelled answers, and starts as many waiting jobs as may run."""
        for job, interrupted in self._answering.items():
            if job.cancelled and not interrupted:
                self._answering[job] = self._tasks[job].cancel()
        while self._serving:
            next_job = self._requests.take()
            if next_job is None:
                break
            self._tasks[next_job] = asyncio.create_task(self._run(next_job))

    async def suspend(self) -> None:
        """Takes open answers off the engine, and puts them back in the queue."""
        self._serving = False
        while self._tasks:
            for job in self._answering:
                self._tasks[job].cancel()  # again, if need be: a connection attempt can swallow it
            await asyncio.wait(self._tasks.values(), timeout=_CANCEL_AGAIN_SECONDS)

    async def _run(self, job: Job) -> None:
        reason: Ending | None = None
        self._answering[job] = False
        try:
            if self._serving and not job.cancelled:
                reason = await self._answer(job)
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._feed.fail(as_failure(error, "specview failed on a request."))
            reason = "error"
        del self._answering[job]
        if self._serving:
            await self._settle()
        del self._tasks[job]
        if reason:
            self._requests.end(job, reason)
        else:
            self._requests.put_back(job)
        self.advance()
