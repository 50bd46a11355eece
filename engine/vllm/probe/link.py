"""The way out of the decode loop: threads that find specview, and send to it without waiting."""

import contextlib
import os
import queue
import select
import socket
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import DecodeError, msgpack

from .hook_point import HookPoint
from .messages import LENGTH_BYTES, SOCKET, Fault, Hello, HookName, Orders, ProbeMessage, framed

BACKLOG_BYTES = 32 << 20
RETRY_SECONDS = 0.25
_ANSWER_SECONDS = 30.0
_LONGEST_PATH = 100
# While steps come, the thread looks in at intervals: waking it would cost the decode loop.
_PAUSE_SECONDS = 0.02
_IDLE_PAUSES = 25
_MAX_ORDERS_BYTES = 1 << 10

_LinkJob = tuple[Callable[..., None], tuple[Any, ...]]  # a function and its arguments


class ProbeHome(NamedTuple):
    folder: Path  # on PYTHONPATH; specview listens in it
    release: str


class Hook(ABC):
    """The probe's part in one of vLLM's objects: the scheduler, or a model runner.

    With nobody listening it has no link, and the decode loop runs none of its code. `obey`,
    `greeting` and `catch_up` are called from other threads than the decode loop's.
    """

    name: HookName
    hook_points: Sequence[HookPoint] = ()  # entered while it has a link
    link: "Link | None" = None

    @abstractmethod
    def obey(self, orders: Orders) -> None:
        """Takes on what specview asks for."""

    @abstractmethod
    def greeting(self) -> ProbeMessage:
        """Returns the first message of a link."""

    def catch_up(self, link: "Link") -> None:  # noqa: B027
        """Runs whenever the link has no job and its backlog is not full."""

    def fail(self) -> None:
        """Reports the exception being handled, and stops the hook until specview reconnects."""
        if link := self.link:
            link.later(link.give_up, traceback.format_exc())
            link.working = False

    def stay_in_touch(self, home: ProbeHome, vllm_config: Any) -> None:
        """Starts a thread that connects to specview whenever one listens."""
        engine = str(getattr(vllm_config, "instance_id", ""))

        def keep_trying() -> None:
            while True:
                with contextlib.suppress(OSError, DecodeError), _connect(home.folder) as connection:
                    connection.sendall(framed(Hello(home.release, self.name, engine)))
                    self.serve(connection)
                time.sleep(RETRY_SECONDS)

        threading.Thread(target=keep_trying, name="specview-link", daemon=True).start()

    def serve(self, connection: socket.socket) -> None:
        """Follows one specview's orders until it goes.

        It waits for the first of them, since a tunnel accepts a connection that leads nowhere.
        """
        orders = _receive(connection, _ANSWER_SECONDS)
        self.obey(orders)
        link = Link(self, connection)
        link.later(lambda: link.send(self.greeting()))
        for hook_point in self.hook_points:
            hook_point.enter()
        self.link = link
        link.thread.start()
        try:
            while True:
                orders = _receive(connection, orders.lease)
                self.obey(orders)
        finally:
            self.link = None
            for hook_point in self.hook_points:
                hook_point.leave()
            if orders.lease is not None:
                self.obey(Orders())
            link.close()


class Link:
    """A connection to one specview, with a thread that runs jobs and sends their messages."""

    def __init__(self, hook: Hook, connection: socket.socket) -> None:
        self.working = True
        self.thread = threading.Thread(target=self._run, name="specview-send", daemon=True)
        self._hook = hook
        self._connection = connection
        self._jobs: queue.SimpleQueue[_LinkJob] = queue.SimpleQueue()
        self._backlog = bytearray()
        self._healthy = True  # until a job fails
        self._open = True

    def later(self, job: Callable[..., None], *arguments: Any) -> None:
        """Queues a job. Jobs run in order, on the link's thread."""
        if self.working:
            self._jobs.put((job, arguments))

    @property
    def full(self) -> bool:
        return len(self._backlog) > BACKLOG_BYTES

    def send(self, message: ProbeMessage) -> None:
        """Queues a message. Only a job may call this, or `give_up`."""
        self._backlog += framed(message)

    def give_up(self, error: str) -> None:
        self.send(Fault(self._hook.name, error))
        self._healthy = self.working = False

    def close(self) -> None:
        self.working = self._open = False
        self._jobs.put((lambda: None, ()))  # wakes the thread
        self.thread.join()
        # A hook may hold on to a closed link, which must not keep vLLM's objects alive.
        self._jobs = queue.SimpleQueue()
        self._backlog = bytearray()

    def _run(self) -> None:
        pauses = 0  # since the last job
        while self._open and self._flush():
            pausing = self._jobs.empty()
            if pausing:
                pauses += 1
                time.sleep(_PAUSE_SECONDS)
            try:
                if pausing and self._healthy and not self.full:
                    self._hook.catch_up(self)
                idle = pauses > _IDLE_PAUSES and not self._backlog
                job, arguments = self._jobs.get(block=idle)
                pauses = 0
                if self._healthy:
                    job(*arguments)
            except queue.Empty:
                pass
            except Exception:
                self.give_up(traceback.format_exc())
        self.working = False

    def _flush(self) -> bool:
        """Sends what the socket takes without waiting. Returns False once specview has gone."""
        try:
            while self._backlog:
                sent = self._connection.send(self._backlog, socket.MSG_DONTWAIT)
                del self._backlog[:sent]
        except BlockingIOError:
            pass
        except OSError:
            return False
        return True


@contextlib.contextmanager
def socket_path(folder: Path) -> Iterator[str]:
    """A socket's path holds about 107 bytes, so a long one goes by way of the open folder."""
    if len(os.fsencode(folder / SOCKET)) <= _LONGEST_PATH:
        yield str(folder / SOCKET)
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _connect(folder: Path) -> Iterator[socket.socket]:
    if (folder / SOCKET).lstat().st_uid not in (0, folder.stat().st_uid):
        raise PermissionError  # whoever listens hears every prompt
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)  # whatever default another library has set
        with socket_path(folder) as path:
            connection.connect(path)
        yield connection


def _receive(connection: socket.socket, timeout: float | None) -> Orders:
    """Raises OSError or DecodeError once specview has gone, or has been silent for too long."""
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    if not waiting.poll(None if timeout is None else timeout * 1000):
        raise TimeoutError
    length = int.from_bytes(connection.recv(LENGTH_BYTES, socket.MSG_WAITALL), "big")
    if not 0 < length < _MAX_ORDERS_BYTES:
        raise ConnectionResetError
    return msgpack.decode(connection.recv(length, socket.MSG_WAITALL), type=Orders)
