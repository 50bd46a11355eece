"""Calls the engine in its own process.

There, torch neither shares the screen's interpreter lock nor prints over it, any download or load
can be stopped at once, and all memory goes back to the system at the end.
"""

import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import IO, Any

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Event, LogLine
from specview.sessions.text.escapes import strip_colours

ABANDON = "abandon"
_GIVE_UP_POLL_SECONDS = 0.05
_ENV = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONIOENCODING": "utf-8",
    # A waiting thread soon gives up its core: the one that it waits for may need it.
    "GOMP_SPINCOUNT": "10000",
    "KMP_BLOCKTIME": "1",
}


class ChildGone(SpecviewError):
    """The process has ended."""


class CallAbandoned(Exception):
    """The caller gave up on the call."""


class EngineChild:
    """The engine's process, which the first call starts. It is safe from any thread."""

    def __init__(self, env: dict[str, str], feed: Feed) -> None:
        self.killed = False  # by us
        self.loaded = False  # its models are in memory
        self._env = {**_ENV, **os.environ, **env}
        self._feed = feed
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self._calling = threading.Lock()
        self._numbers = itertools.count()
        # Each is a call's number and its result. None means that the process has ended.
        self._replies: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._log: deque[str] = deque(maxlen=20)
        self._readers: list[threading.Thread] = []

    def call(self, method: str, *args: Any, give_up: threading.Event | None = None) -> Any:
        """Runs a method of BuiltinEngine. Its events go to the feed, and its errors are raised."""
        with self._calling:
            number = self._send(method, args)
            while True:
                try:
                    reply = self._replies.get(timeout=_GIVE_UP_POLL_SECONDS if give_up else None)
                except queue.Empty:
                    reply = (-1, None)  # answers no call
                if reply is None:
                    self._replies.put(None)
                    raise self._gone()
                answered, value = reply
                if answered == number:
                    if isinstance(value, SpecviewError):
                        raise value
                    return value
                if give_up and give_up.is_set():
                    self._send(ABANDON, ())
                    raise CallAbandoned

    def check_alive(self) -> None:
        if self._process and self._process.poll() is not None:
            raise self._gone()

    def kill(self) -> None:
        with self._starting:
            self.killed = True
            if self._process:
                self._process.kill()

    def close(self) -> None:
        self.kill()
        if self._process and self._process.stdin:
            self._process.wait()
            for reader in self._readers:
                reader.join(1)
            with suppress(OSError):
                self._process.stdin.close()

    def _send(self, method: str, args: tuple[Any, ...]) -> int:
        number = next(self._numbers)
        pipe = self._started().stdin
        assert pipe
        with suppress(OSError, ValueError):  # a dead child shows as the end of its replies
            pipe.write(pickle.dumps((number, method, args)))
            pipe.flush()
        return number

    def _started(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._process:
                return self._process
            if self.killed:
                raise ChildGone("The built-in engine was stopped.")
            try:
                self._process = process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "specview.engine.builtin.process.serve"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=self._env,
                    start_new_session=True,  # Ctrl+C is for us, not for it
                )
            except OSError as error:
                raise ChildGone(f"Cannot start the built-in engine: {error}.") from error
            self._readers = [
                threading.Thread(target=self._read_replies, args=(process.stdout,), daemon=True),
                threading.Thread(target=self._read_log, args=(process.stderr,), daemon=True),
            ]
            for reader in self._readers:
                reader.start()
            return process

    def _read_replies(self, pipe: IO[bytes]) -> None:
        try:
            with pipe, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    message = pickle.load(pipe)
                    if isinstance(message, Event):
                        self._feed.emit(replace(message, t=self._feed.now()))
                    else:
                        self._replies.put(message)
        finally:
            self._replies.put(None)

    def _read_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            for raw in pipe:
                if line := strip_colours(raw.decode(errors="replace")).rstrip():
                    self._log.append(line)
                    self._feed.emit(LogLine(self._feed.now(), line))

    def _gone(self) -> ChildGone:
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._readers[-1].join(1)
        status = self._process.returncode
        log = "\n".join(self._log)
        if status == -signal.SIGKILL:
            return ChildGone(
                "The built-in engine was killed, as the system does when memory runs out.",
                "Close other programs, or pick a smaller model or --dtype bfloat16.",
                log,
            )
        return ChildGone(
            f"The built-in engine ended unexpectedly, with status {status}.",
            "Read its log, and check the install with `specview doctor`.",
            log,
        )
