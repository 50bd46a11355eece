"""The user's vLLM as a source. Checks what it can on the spot, and hands the rest to a thread."""

import asyncio
import concurrent.futures
import socket
import threading
from collections.abc import Callable
from typing import Any

from specview.engine.feed import Feed
from specview.engine.methods import PINNED_LENGTH, method_named
from specview.engine.source import EngineOptions, Source
from specview.engine.vllm.program import find_vllm
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.running.answers import Answer
from specview.engine.vllm.running.prompting import margin
from specview.engine.vllm.running.supervisor import Supervisor
from specview.engine.vllm.server.address import Address
from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.redact import with_secrets_of
from specview.sessions.settings import MAX_K, Drafting, Prompt, Sampling

_MARGIN_SECONDS = 300


class VllmSource(Source):
    def __init__(self, options: EngineOptions, feed: Feed) -> None:
        super().__init__(feed)
        _check(options.drafting)
        self._options = options
        self._address = Address.chosen_by(options)
        self._reservation: socket.socket | None = None
        self._started = self._closed = False
        self._lock = threading.Lock()
        self._supervisor = Supervisor(options, feed)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="specview-vllm", daemon=True)
        self._thread.start()

    def start(self) -> None:
        self._claim()
        self._post(self._supervisor.start)

    def submit(self, prompt: Prompt, sampling: Sampling, max_tokens: int | None = None) -> int:
        number = self.feed.new_request()
        answer = Answer(prompt, Transcript(number, sampling), max_tokens)
        if not self._post(self._supervisor.submit, answer):
            now = self.feed.now()
            ended = ev.RequestEnded(now, number, "cancelled")
            self.feed.emit(ev.RequestStarted(now, number, prompt), ended)
        return number

    def cancel(self, request: int | None = None) -> None:
        self._post(self._supervisor.answers.cancel, request)

    def configure(self, drafting: Drafting) -> None:
        _check(drafting)
        self._claim()
        self._post(self._supervisor.configure, with_secrets_of(self._options.drafting, drafting))

    def needs_restart(self, drafting: Drafting) -> bool:
        launch = self._supervisor.launch
        return not (
            launch and launch.plan.serves(with_secrets_of(self._options.drafting, drafting))
        )

    def cancel_launch(self) -> None:
        self._post(self._supervisor.cancel_launch)

    def margin(self, request: int, index: int, token_a: int, token_b: int) -> float | None:
        """The log-probability of a less that of b, after an ended request's first tokens."""

        async def ask() -> float | None:
            launch = self._supervisor.launch
            prefix = self._supervisor.answers.prefix(request, index)
            if not (launch and launch.ready and prefix):
                return None
            return await margin(launch, prefix, token_a, token_b)

        with self._lock:
            if self._closed:
                return None
            asked = asyncio.run_coroutine_threadsafe(ask(), self._loop)
        try:
            return asked.result(_MARGIN_SECONDS)
        except (SpecviewError, TimeoutError, concurrent.futures.CancelledError):
            return None

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._supervisor.close)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _claim(self) -> None:
        """Refuses a missing program or a port in use before anything is loaded."""
        with self._lock:
            if not (self._started or self._closed):
                find_vllm(self._options.vllm)
                self._address.check_free()
                self._reservation = self._address.reserve()
                self._started = True

    def _post(self, action: Callable[..., None], *arguments: Any) -> bool:
        with self._lock:
            if not self._closed:
                self._loop.call_soon_threadsafe(action, *arguments)
            return not self._closed

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._supervisor.run())
        finally:
            self._closed = True
            if self._reservation:
                self._reservation.close()


def _check(drafting: Drafting) -> None:
    method, k = method_named(drafting.method or ""), drafting.k or 0
    if not 0 <= k <= MAX_K:
        raise UsageError(f"k = {k} is out of range.", f"Give a k from 0 to {MAX_K}.")
    pinned = drafting.options.get(PINNED_LENGTH)
    if isinstance(pinned, list) and k > len(pinned) and method.name != "none":
        raise UsageError(
            f"k = {k} is above the {len(pinned)} positions of {PINNED_LENGTH}.",
            "Lower k, or give a rate for each position.",
        )
    if method.lacks_drafter(drafting.drafter):
        raise UsageError(f"{method.title} needs a drafter.", "Name one with --drafter.")
