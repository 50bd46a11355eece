"""For sources that answer over HTTP: an event loop on a thread, and a task for each request."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from specview.engine.feed import Feed
from specview.engine.requests.queue import Ending, Job, RequestQueue
from specview.sessions.errors import SpecviewError
from specview.sessions.redact import hide_secrets

_CANCEL_AGAIN_SECONDS = 0.25

Result = TypeVar("Result")


class LoopThread:
    """Runs `main` to its end. What is posted after `close` is dropped."""

    def __init__(self, name: str, main: Coroutine[Any, Any, None]) -> None:
        self.closed = False
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=(main,), name=name, daemon=True)
        self._thread.start()

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        with self._lock:
            if not self.closed:
                self._loop.call_soon_threadsafe(action, *arguments)

    def call(self, work: Coroutine[Any, Any, Result], timeout: float) -> Result | None:
        with self._lock:
            if self.closed:
                work.close()
                return None
            asked = asyncio.run_coroutine_threadsafe(work, self._loop)
        return asked.result(timeout)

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
        self._requests, self._feed = requests, feed
        self._serving = False
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._answering: dict[Job, bool] = {}  # and whether the job's cancel has reached its task

    @abstractmethod
    async def _answer(self, job: Job) -> Ending | None:
        """None where it was interrupted. Only in here is its task ever cancelled."""

    @abstractmethod
    async def _settle(self) -> None:
        """Emits the Counts that cover an answer, before that answer ends."""

    def resume(self) -> None:
        self._serving = True
        self.advance()

    def advance(self) -> None:
        for job, interrupted in self._answering.items():
            if job.cancelled and not interrupted:
                self._answering[job] = self._tasks[job].cancel()
        while self._serving and (taken := self._requests.take()):
            self._tasks[taken] = asyncio.create_task(self._run(taken))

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


def as_failure(error: BaseException, message: str, next_step: str = "Report it.") -> SpecviewError:
    """An error that stayed on the loop's thread would leave the screen waiting for ever."""
    if isinstance(error, BaseExceptionGroup):
        return as_failure(error.exceptions[0], message, next_step)
    if isinstance(error, SpecviewError):
        return error
    return SpecviewError(message, next_step, hide_secrets(repr(error)))
