"""The user's vLLM as a source. Checks what it can on the spot, and hands the rest to a thread."""

import concurrent.futures
import socket
import threading

from specview.engine.feed import Feed
from specview.engine.methods import PINNED_LENGTH, method_named
from specview.engine.requests.queue import QueuedSource
from specview.engine.requests.tasks import LoopThread
from specview.engine.source import EngineOptions
from specview.engine.vllm.address import Address
from specview.engine.vllm.installation import find_vllm
from specview.engine.vllm.running.supervisor import Supervisor
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.redact import with_secrets_of
from specview.sessions.settings import MAX_K, Drafting

_MARGIN_SECONDS = 300


class VllmSource(QueuedSource):
    def __init__(self, options: EngineOptions, feed: Feed) -> None:
        super().__init__(feed, options.concurrency)
        _check(options.drafting)
        self._options = options
        self._address = Address.chosen_by(options)
        self._reservation: socket.socket | None = None
        self._started = False
        self._lock = threading.Lock()
        self._supervisor = Supervisor(options, self._requests, feed)
        self._thread = LoopThread("specview-vllm", self._supervisor.run())

    def start(self) -> None:
        self._claim()
        self._thread.post(self._supervisor.start)

    def configure(self, drafting: Drafting) -> None:
        _check(drafting)
        self._claim()
        self._thread.post(
            self._supervisor.configure, with_secrets_of(self._options.drafting, drafting)
        )

    def needs_restart(self, drafting: Drafting) -> bool:
        launch = self._supervisor.launch
        return not (
            launch and launch.plan.serves(with_secrets_of(self._options.drafting, drafting))
        )

    def cancel_launch(self) -> None:
        self._thread.post(self._supervisor.cancel_launch)

    def margin(self, request: int, index: int, token_a: int, token_b: int) -> float | None:
        asking = self._supervisor.answers.margin(request, index, token_a, token_b)
        try:
            return self._thread.call(asking, _MARGIN_SECONDS)
        except (SpecviewError, TimeoutError, concurrent.futures.CancelledError):
            return None

    def close(self) -> None:
        self._thread.close(self._supervisor.close)
        if self._reservation:
            self._reservation.close()

    def _wake(self) -> None:
        self._thread.post(self._supervisor.answers.advance)

    def _claim(self) -> None:
        """Refuses a missing program or a port in use before anything is loaded."""
        with self._lock:
            if self._thread.closed:
                return
            if not self._started:
                find_vllm(self._options.vllm)
                self._address.check_free()
                self._reservation = self._address.reserve()
                self._started = True
            self._requests.open()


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
