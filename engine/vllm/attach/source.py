"""The source for servers that somebody else started."""

import asyncio
import time
from abc import abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from specview.engine.live.event_loop import LoopThread, RequestTasks
from specview.engine.live.feed import Feed
from specview.engine.live.requests import QueuedSource, as_failure
from specview.engine.vllm.attach.fleet import AttachOptions, Fleet
from specview.engine.vllm.attach.poller import (
    Poller,
    PrometheusPoller,
    ServerPoller,
    take_last_readings,
)
from specview.engine.vllm.attach.prompts import PromptSender
from specview.engine.vllm.client.api import Client, Unavailable
from specview.engine.vllm.running.found import IF_STARTING
from specview.sessions.errors import SpecviewError
from specview.sessions.model.settings import Prompt, Sampling

WITHOUT_READ_ONLY = "Attach again without that option."
_CAUSES_LISTED = 10
_CHECK_SECONDS = 0.02
_IF_UNEXPLAINED = "Check the proxy and certificate variables; if they are sound, report this."


class Attachment(QueuedSource):
    """A source that joins running servers. It works on one event loop, on a thread of its own."""

    _prompts: RequestTasks

    def __init__(
        self, options: AttachOptions, feed: Feed, concurrency: int = 1, *, busy: bool = False
    ) -> None:
        super().__init__(feed, concurrency)
        self._options = options
        self.read_only = options.read_only
        self._watching: asyncio.Task[None] | None = None
        self._outcome: Future[SpecviewError | None] = Future()
        self._closing = asyncio.Event()
        self._thread = LoopThread("attach", self._run(), busy=busy)

    def start(self) -> None:
        """Attaches, or tries again after a failure. Does nothing while it is attached."""
        has_failed = self._outcome.done() and self._outcome.result() is not None
        if has_failed and not self._thread.closed:
            self._outcome = Future()
            self._requests.open()
        self._thread.post(self._start)

    def submit(self, prompt: Prompt, sampling: Sampling, max_tokens: int | None = None) -> int:
        if self.read_only:
            raise SpecviewError("With --read-only, no prompt is sent.", WITHOUT_READ_ONLY)
        return super().submit(prompt, sampling, max_tokens)

    def wait_until_attached(self) -> None:
        """Blocks until something is being watched, or raises why nothing can be."""
        if failure := self._outcome.result():
            raise failure

    def close(self) -> None:
        self._thread.close(self._closing.set)

    def _wake(self) -> None:
        self._thread.post(self._prompts.advance)

    async def _run(self) -> None:
        # Host names are looked up on these threads, where a slow one must not hold up another.
        lookups = ThreadPoolExecutor(len(self._options.servers) + 4)
        asyncio.get_running_loop().set_default_executor(lookups)
        await self._closing.wait()
        if self._watching:
            self._watching.cancel()
            await asyncio.gather(self._watching, return_exceptions=True)
        self._requests.close()

    def _start(self) -> None:
        if self._watching is None or self._watching.done():
            self._requests.open()
            self._watching = asyncio.create_task(self._watch(self._outcome))

    @abstractmethod
    async def _watch(self, outcome: Future[SpecviewError | None]) -> None:
        """Watches until cancelled. Sets `outcome` to None once attached, or to the failure."""


class AttachSource(Attachment):
    """Watches servers through their counters, directly or by way of Prometheus."""

    _prompts: PromptSender

    def __init__(self, options: AttachOptions, feed: Feed) -> None:
        super().__init__(options, feed)
        self._prompts = PromptSender(self._requests, feed)

    def submit(self, prompt: Prompt, sampling: Sampling, max_tokens: int | None = None) -> int:
        if self._options.prometheus:
            raise SpecviewError(
                "Prompts are not available from this source: Prometheus has only counters.",
                "Attach to a server's own URL to send one.",
            )
        return super().submit(prompt, sampling, max_tokens)

    async def _watch(self, outcome: Future[SpecviewError | None]) -> None:
        fleet = Fleet(self._options, self.feed)
        failure = None
        pollers: list[Poller] = []
        try:
            pollers = _pollers(self._options, fleet)
            async with asyncio.TaskGroup() as tasks:
                for poller in pollers:
                    tasks.create_task(poller.keep_polling(self._options.interval))
                await self._wait_for_first_reading(fleet, pollers)
                outcome.set_result(None)
                self._prompts.send_to(pollers)
            # The pollers end only when every server has been abandoned.
            raise _nothing_to_watch(list(fleet.errors.values()))
        except asyncio.CancelledError:
            pass
        except Exception as error:
            failure = as_failure(error, "Attaching failed.", _IF_UNEXPLAINED)
        await self._prompts.suspend()
        if fleet.ready.is_set() and not failure:
            await take_last_readings(pollers)
            self._requests.close()
        await asyncio.gather(*(poller.client.close() for poller in pollers))
        if not outcome.done():
            outcome.set_result(failure or SpecviewError("Stopped before a server answered."))
        fleet.end(failure)
        if failure:
            self._requests.engine_gone("error")

    async def _wait_for_first_reading(self, fleet: Fleet, pollers: list[Poller]) -> None:
        deadline = time.monotonic() + self._options.wait
        while not fleet.ready.is_set():
            causes = [fleet.errors.get(poller.name) for poller in pollers]
            may_recover = any(isinstance(cause, Unavailable) for cause in causes)
            worth_waiting = may_recover and time.monotonic() < deadline
            if all(causes) and not worth_waiting:
                raise _nothing_to_watch([cause for cause in causes if cause])
            await asyncio.sleep(_CHECK_SECONDS)


def _pollers(options: AttachOptions, fleet: Fleet) -> list[Poller]:
    if options.prometheus:
        return [PrometheusPoller(Client(options.prometheus, options.timeout), fleet, options.match)]
    return [
        ServerPoller(partial(Client, address, options.timeout, options.api_key), fleet)
        for address in options.servers
    ]


def _nothing_to_watch(causes: list[SpecviewError]) -> SpecviewError:
    first = causes[0]
    next_step = first.next_step
    if isinstance(first, Unavailable):
        next_step += IF_STARTING
    if len(causes) == 1:
        return SpecviewError(first.message, next_step, first.detail)
    listed = "\n".join(cause.message for cause in causes[:_CAUSES_LISTED])
    return SpecviewError(f"None of the {len(causes)} servers can be watched.", next_step, listed)
