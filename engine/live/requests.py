"""How every source queues, cancels and ends our own requests."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.source import Source
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.body import is_neutral
from specview.sessions.model.conversations import Conversations
from specview.sessions.model.events import RequestEnded, RequestStarted
from specview.sessions.model.settings import Prompt, Sampling
from specview.sessions.store.redact import hide_secrets

Ending = Literal["stop", "length", "cancelled", "error"]
NOT_RUNNING = "The engine is not running."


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
            job = self._waiting.pop(request)
            self._running[request] = job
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
        used = {key for key, value in prompt.body.items() if not is_neutral(key, value)}
        ignored = used.difference(self.honoured, self._warned_fields)
        if ignored:
            self._warned_fields |= ignored
            message = f"This engine answers without the requests' {', '.join(sorted(ignored))}."
            self.feed.notice("warning", message, "vLLM honours them: --engine vllm.")

    @abstractmethod
    def _wake(self) -> None:
        """Makes the engine look at the queue. Called from any thread."""


def as_failure(error: BaseException, message: str, next_step: str = "Report it.") -> SpecviewError:
    """Turns any exception into an error to show, so that the screen does not wait for ever."""
    if isinstance(error, BaseExceptionGroup):
        return as_failure(error.exceptions[0], message, next_step)
    if isinstance(error, SpecviewError):
        return error
    return SpecviewError(message, next_step, hide_secrets(repr(error)))
