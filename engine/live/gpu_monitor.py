"""Reports the GPUs' memory and load for as long as a run lasts."""

import os
import threading
import time
from dataclasses import replace

from specview.engine.live.feed import Feed
from specview.engine.machine.gpus.gpu import visible
from specview.engine.machine.gpus.readers import first_working, readers
from specview.sessions.model.events import Event, GpuSample, Notice

_REST_PER_READ = 20  # a slow tool is asked less often: reading takes a twentieth of the time
_MAX_REST_SECONDS = 30
_MAX_FAILURES = 3


class GpuMonitor:
    """With no GPU tool installed it starts nothing; with no GPU it ends after one look."""

    def __init__(self, feed: Feed, interval: float = 2.0) -> None:
        self._feed = feed
        self._interval = interval
        self._closed = threading.Event()
        self._emitting = threading.Lock()

    def start(self) -> None:
        if next(readers(), None):
            threading.Thread(target=self._watch, name="gpu-monitor", daemon=True).start()

    def close(self) -> None:
        """Nothing is emitted after this. It does not wait for a tool that is still answering."""
        with self._emitting:
            self._closed.set()

    def _watch(self) -> None:
        reader, gpus = first_working()
        if reader is None or not visible(gpus, os.environ):
            return
        rest, failures = self._interval, 0
        while failures < _MAX_FAILURES:
            now = self._feed.now()
            self._emit(
                *(
                    GpuSample(now, gpu.index, gpu.name, gpu.used_bytes, gpu.total_bytes, gpu.load)
                    for gpu in visible(gpus, os.environ)
                )
            )
            if self._closed.wait(rest):
                return
            began = time.monotonic()
            latest = reader.read()
            took = time.monotonic() - began
            rest = max(self._interval, min(took * _REST_PER_READ, _MAX_REST_SECONDS))
            failures = 0 if latest else failures + 1
            # Figures that could not be read are unknown, not the last ones seen.
            gpus = latest or [replace(gpu, used_bytes=None, load=None) for gpu in gpus]
        cause = reader.failure or "it lists no GPU"
        message = f"GPU memory and load are no longer shown: {reader.name} fails ({cause})."
        next_step = "Run `specview doctor`."
        self._emit(Notice(self._feed.now(), "warning", message, next_step, topic="gpus"))

    def _emit(self, *events: Event) -> None:
        with self._emitting:
            if not self._closed.is_set():
                self._feed.emit(*events)
