"""The built-in engine as a source. torch is imported only in its child process."""

import threading

from specview.engine.builtin.defaults import require_torch
from specview.engine.builtin.drafting import settle
from specview.engine.builtin.launch import BuiltinLaunch, Controls
from specview.engine.feed import Feed
from specview.engine.requests.queue import QueuedSource
from specview.engine.source import EngineOptions
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.settings import Drafting


class BuiltinSource(QueuedSource):
    """Takes calls from any thread. The launch's own thread acts on them between rounds."""

    def __init__(self, options: EngineOptions, feed: Feed) -> None:
        super().__init__(feed, options.concurrency)
        if options.vllm_args or options.port is not None:
            raise UsageError(
                "The built-in engine takes no vLLM arguments and serves no API.",
                "Leave them out, or use vLLM: --engine vllm.",
            )
        self._options = options
        self._controls = Controls(settle(options.drafting, options.model))
        self._launch: BuiltinLaunch | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        require_torch()
        with self._controls.changed:
            if self._launch and not self._launch.over:
                return
            self._requests.open()
            self._controls.unannounced = True
            self._launch = BuiltinLaunch(self._options, self.feed, self._requests, self._controls)
            self._thread = threading.Thread(
                target=self._launch.run, args=(self._thread,), name="builtin-engine", daemon=True
            )
            self._thread.start()

    def configure(self, drafting: Drafting) -> None:
        settled, controls = settle(drafting, self._options.model), self._controls
        with controls.changed:
            controls.drafting, controls.unannounced = settled, True
            controls.wake()
        if self._launch:
            self._launch.drop_unwanted_drafter()

    def cancel_launch(self) -> None:
        if self._launch:
            self._launch.cancel_loading()

    def pause(self, paused: bool) -> None:
        controls = self._controls
        with controls.changed:
            controls.paused, controls.steps, controls.unannounced = paused, 0, True
            controls.wake()

    def step(self) -> None:
        controls = self._controls
        with controls.changed:
            controls.unannounced |= not controls.paused
            controls.paused = True
            controls.steps += bool(self._requests)
            controls.wake()

    def margin(self, request: int, index: int, token_a: int, token_b: int) -> float | None:
        try:
            return self._launch.margin(request, index, token_a, token_b) if self._launch else None
        except SpecviewError:
            return None

    def close(self) -> None:
        if self._launch:
            self._launch.stop()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()
        self._requests.close()

    def _wake(self) -> None:
        self._controls.wake()
