"""How every source queues, cancels and ends our requests, and answers them over HTTP."""

import asyncio
import concurrent.futures
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.source import Source
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.body import is_idle
from specview.sessions.model.conversations import Conversations
from specview.sessions.model.events import RequestEnded, RequestStarted
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.store.redact import hide_secrets

Ending = Literal["stop", "length", "cancelled", "error"]
NOT_RUNNING = "The engine is not running."
_CANCEL_AGAIN_SECONDS = 0.25
_ASK_TIMEOUT_SECONDS = 300

Result = TypeVar("Result")


@dataclass(eq=False)
class Job:
    """One of our own requests, from when it is queued until it ends."""

    request: int
    prompt: Prompt
    sampling: Sampling
    max_tokens: int | None
    due: float | None = None  # by `time.monotonic()`
    announced: bool = False  # its RequestStarted has been emitted
    cancelled: bool = False


class RequestQueue:
    """Our waiting and running requests.

    It is safe from any thread. It emits with no lock held, since a listener may call back.
    """

    def __init__(self, feed: Feed, concurrency: int, wake: Callable[[], None]) -> None:
        """`wake` tells the engine that there is a job to take, or a cancelled one to end."""
        self._feed = feed
        self._conversations = Conversations()
        self.concurrency = max(concurrency, 1)
        self._wake = wake
        self._lock = threading.Lock()
        self._waiting: dict[int, Job] = {}
        self._running: dict[int, Job] = {}
        self._refusal: Ending | None = None  # how a new job ends, while no engine will take it

    def __bool__(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, job: Job) -> None:
        with self._lock:
            refusal = self._refusal
            if refusal is None:
                self._waiting[job.request] = job
        if refusal == "error":
            self._feed.notice("error", NOT_RUNNING, "Restart it, and ask again.")
        if refusal:
            self.end(job, refusal)
        self._wake()

    def cancel(self, request: int | None) -> None:
        """Ends waiting jobs at once. Running ones are marked, for the engine to end."""
        with self._lock:
            for job in (*self._running.values(), *self._waiting.values()):
                if request is None or job.request == request:
                    job.cancelled = True
            dropped = [job for job in self._waiting.values() if job.cancelled]
            for job in dropped:
                del self._waiting[job.request]
        for job in dropped:
            self.end(job, "cancelled")
        self._wake()

    def take(self) -> Job | None:
        """The oldest waiting job, if there is room for it to run."""
        with self._lock:
            if not self._waiting or len(self._running) >= self.concurrency:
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

    def announce(self, job: Job, ids: Sequence[int] = (), thinking: bool = False) -> None:
        """Emits the job's RequestStarted, once. `ids` are the prompt's tokens, if known."""
        if job.announced:
            return
        job.announced = True
        prompt_ids = tuple(ids) or job.prompt.ids
        started = RequestStarted(
            self._feed.now(),
            job.request,
            replace(job.prompt, ids=(), arrival=None, from_client=False),
            len(prompt_ids) or None,
            thinking=thinking,
            prompt_ids=prompt_ids,
            max_tokens=job.max_tokens,
            author="client" if job.prompt.from_client else "user",
            conversation=self._conversations.of_messages(job.request, job.prompt.messages),
        )
        self._feed.emit(started)

    def end(self, job: Job, reason: Ending) -> None:
        with self._lock:
            self._running.pop(job.request, None)
        self.announce(job)
        self._feed.emit(RequestEnded(self._feed.now(), job.request, reason))

    def open(self) -> None:
        """Accepts new jobs again, because an engine is starting."""
        self._refusal = None

    def engine_gone(self, reason: Ending, cause: SpecviewError | None = None) -> None:
        """Ends every job. Until `open`, a new one fails at once."""
        self._end_all(reason, "error", cause)

    def close(self) -> None:
        self._end_all("cancelled", "cancelled", None)

    def _end_all(self, reason: Ending, refusal: Ending, cause: SpecviewError | None) -> None:
        with self._lock:
            jobs = [*self._running.values(), *self._waiting.values()]
            self._running = {}
            self._waiting = {}
            self._refusal = refusal
        if cause:
            self._feed.fail(cause)
        for job in jobs:
            self.end(job, "cancelled" if job.cancelled else reason)


class QueuedSource(Source):
    """A source whose requests wait in a RequestQueue."""

    honoured: Collection[str] | None = None  # the request fields that it supports; None: all

    def __init__(self, feed: Feed, concurrency: int) -> None:
        super().__init__(feed)
        self._requests = RequestQueue(feed, concurrency, self._wake)
        self._warned_fields: set[str] = set()

    def submit(self, prompt: Prompt, sampling: Sampling, max_tokens: int | None = None) -> int:
        return self.submit_at(None, prompt, sampling, max_tokens)

    def submit_at(
        self, due: float | None, prompt: Prompt, sampling: Sampling, limit: int | None
    ) -> int:
        if limit is None:
            limit = prompt.max_tokens
        job = Job(self.feed.new_request(), prompt, prompt.sampling(sampling), limit, due)
        self._warn_of_ignored_fields(prompt)
        self._requests.add(job)
        return job.request

    def cancel(self, request: int | None = None) -> None:
        self._requests.cancel(request)

    def limit_concurrency(self, concurrency: int) -> None:
        self._requests.concurrency = concurrency
        self._wake()

    def _warn_of_ignored_fields(self, prompt: Prompt) -> None:
        if self.honoured is None:
            return
        used = {key for key, value in prompt.body.items() if not is_idle(key, value)}
        ignored = used.difference(self.honoured, self._warned_fields)
        if ignored:
            self._warned_fields |= ignored
            message = f"This engine answers without the requests' {', '.join(sorted(ignored))}."
            self.feed.notice("warning", message, "vLLM honours them: --engine vllm.")

    @abstractmethod
    def _wake(self) -> None:
        """Makes the engine look at the queue. Called from any thread."""


class LoopThread:
    """An event loop that runs `main` on its own thread. Calls posted after `close` are dropped."""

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
        self._requests, self._feed = requests, feed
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
    """Turns any exception into an error to show, so that the screen does not wait for ever."""
    if isinstance(error, BaseExceptionGroup):
        return as_failure(error.exceptions[0], message, next_step)
    if isinstance(error, SpecviewError):
        return error
    return SpecviewError(message, next_step, hide_secrets(repr(error)))
