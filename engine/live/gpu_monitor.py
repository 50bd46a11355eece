"""Reports the GPUs' memory and load for as long as a run lasts."""

import os
import threading
import time
from dataclasses import replace

from specview.engine.live.feed import Feed
from specview.engine.machine.gpus.gpu import visible
from specview.engine.machine.gpus.readers import first_working, readers
from specview.sessions.model.events import Event, GpuSample, Notice

# A slow tool is asked less often: the pause after a read is this many times as long as the read.
_PAUSE_PER_READ_SECOND = 20
_MAX_PAUSE_SECONDS = 30
_MAX_FAILURES = 3  # in a row


class GpuMonitor:
    """Samples the GPUs on a thread of its own, if there is a GPU and a tool to read it."""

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
        pause = self._interval
        failures = 0
        while failures < _MAX_FAILURES:
            now = self._feed.now()
            samples = [
                GpuSample(now, gpu.index, gpu.name, gpu.used_bytes, gpu.total_bytes, gpu.load)
                for gpu in visible(gpus, os.environ)
            ]
            self._emit(*samples)
            if self._closed.wait(pause):
                return
            began = time.monotonic()
            latest = reader.read()
            took = time.monotonic() - began
            pause = max(self._interval, min(took * _PAUSE_PER_READ_SECOND, _MAX_PAUSE_SECONDS))
            if latest:
                gpus = latest
                failures = 0
            else:
                # Figures that could not be read are unknown, not the last ones seen.
                gpus = [replace(gpu, used_bytes=None, load=None) for gpu in gpus]
                failures += 1
        cause = reader.failure or "it lists no GPU"
        message = f"GPU memory and load are no longer shown: {reader.name} fails ({cause})."
        next_step = "Run `specview doctor`."
        self._emit(Notice(self._feed.now(), "warning", message, next_step, topic="gpus"))

    def _emit(self, *events: Event) -> None:
        with self._emitting:
            if not self._closed.is_set():
                self._feed.emit(*events)
