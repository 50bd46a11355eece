"""One `vllm serve` and its log, from its start to its end."""

import asyncio
import contextlib
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from specview.engine.live.feed import Feed
from specview.engine.vllm.address import SHARE_THE_SOCKET, Address
from specview.engine.vllm.client import address as api
from specview.engine.vllm.client.api import Client
from specview.engine.vllm.command import secret_values
from specview.engine.vllm.plan import Plan
from specview.engine.vllm.probe_folder import write_probe
from specview.engine.vllm.running import guard
from specview.engine.vllm.running.launcher import Launcher
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.log.failures import slow_path
from specview.sessions.inputs.log.startup import AttentionBackends, Startup, read_startup, stage_of
from specview.sessions.model.events import Event, LogLine, Stage
from specview.sessions.store.redact import HIDDEN, hide_secrets
from specview.sessions.text.escapes import strip_colours

_REPLY_SECONDS = 10
_LONGEST_FOLDER = 64  # a socket's path holds 107 bytes, and vLLM names its own with 36
_LINES_KEPT = 3000  # with several ranks, the first error is followed by many tracebacks
_LONGEST_LINE = 4000
_READ_BYTES = 1 << 20
_SERVING = re.compile(r"Starting vLLM (?:API )?server (?:\d+ )?on |Application startup complete")


class VllmServer:
    def __init__(self, plan: Plan, feed: Feed) -> None:
        """Makes the private folder. Whatever follows, call `stop`."""
        user = plan.options.arguments
        self.user_env = plan.options.variables  # a launcher's own are added once it has started
        self.address = Address.chosen_by(plan.options)
        self.shared = self.address.shared
        self.folder = _private_folder()
        self.probe_folder = self.folder / "probe"  # apart, so that nothing else can be imported
        if not self.shared:
            self.address = replace(self.address, socket_path=str(self.folder / guard.API))
        self.command = plan.command(self.address)
        self.log = Log(self.folder / "log", feed, secret_values(user, os.environ | self.user_env))
        key = user.value("--api-key") or (os.environ | self.user_env).get("VLLM_API_KEY")
        url, socket_path = self.address.url, self.address.socket_path
        where = api.Address(url, "vLLM", ours=True, socket_path=socket_path)
        # No request names the model, so any name works.
        self.api = Client(where, _REPLY_SECONDS, key, busy=plan.options.kind == "measure")
        self._plan = plan
        self._guard: subprocess.Popen[bytes] | None = None
        prefix = plan.options.launcher
        self.launcher = Launcher(prefix, self.folder, self._behind_launcher) if prefix else None

    async def prepare(self) -> None:
        self.address.check_free()
        if self.launcher:
            await self.launcher.open()
        if self._plan.probed:
            write_probe(self.probe_folder)

    def start(self) -> None:
        command, env = self.command, os.environ | self._plan.options.env
        if self.launcher:
            command = self.launcher.command
        else:
            env |= self._plan.environment(self.folder, env)
        try:
            # The log is a file, since a pipe that we were slow to read would make vLLM wait.
            with (self.folder / "log").open("ab") as output:
                self._guard = subprocess.Popen(
                    [sys.executable, "-I", "-S", guard.__file__, self.folder, *command],
                    env=env,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            raise SpecviewError(f"vLLM could not be started: {error}.") from None

    def _behind_launcher(self, inherited: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        options = self._plan.options
        self.user_env = inherited | options.env
        self.log.secrets += secret_values(options.arguments, self.user_env)
        return self.command, options.env | self._plan.environment(self.folder, self.user_env)

    @property
    def status(self) -> int | None:
        """None until the last of vLLM's processes has gone. Above 128 for a signal."""
        return self._guard.poll() if self._guard else None

    def obstacle(self) -> SpecviewError | None:
        """What the log of a failed start shows to lie between specview and vLLM."""
        lines = list(self.log.lines)
        if any("sock.bind(path)" in line for line in lines):
            message = f"vLLM could not make its socket {self.address.socket_path}."
            return SpecviewError(message, SHARE_THE_SOCKET, lines[-1])
        return self.launcher.failure(lines, self.status) if self.launcher else None

    async def stop(self) -> None:
        if self.launcher:
            await self.launcher.release()
            if self.launcher.was_reached:  # it ends by itself, and may first remove its container
                await self._ended(guard.LAUNCHER_GRACE_SECONDS)
        if self._guard and self._guard.stdin:
            self._guard.stdin.close()
            await self._ended(math.inf)
            with contextlib.suppress(OSError, ValueError):  # there only if the guard was killed
                os.killpg(int((self.folder / guard.GROUP_FILE).read_text()), signal.SIGKILL)
            self.address.remove_socket()
        await self.api.close()
        self.log.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def _ended(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while self.status is None and time.monotonic() < deadline:
            await asyncio.sleep(0.05)


def _private_folder() -> Path:
    parent = tempfile.gettempdir()
    fits = len(os.fsencode(parent)) + len("/specview-12345678") <= _LONGEST_FOLDER
    fits &= shlex.quote(parent) == parent and ":" not in parent  # for a launcher, and PYTHONPATH
    return Path(tempfile.mkdtemp(prefix="specview-", dir=parent if fits else "/tmp"))


class Log:
    def __init__(self, path: Path, feed: Feed, secrets: Iterable[str]) -> None:
        path.touch()
        self.lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._attention = AttentionBackends()
        self.backends = self._attention.named
        self.startup: Startup | None = None  # what the engine says that it runs
        self.secrets = list(secrets)
        self.serving = False  # vLLM has said that its API is up
        self._starting = True
        self._slow_paths: set[str] = set()
        self._file = path.open("rb")  # stays readable when the guard removes the folder
        self._feed = feed
        self._unfinished = b""
        self._stage: tuple[str, str, float | None] | None = None

    def read(self) -> bool:
        """Tells whether there was anything new."""
        block = self._file.read(_READ_BYTES)
        *lines, unfinished = re.split(rb"[\r\n]", self._unfinished + block)
        self._unfinished = unfinished[:_LONGEST_LINE]
        self._take(lines)
        return bool(block)

    def started(self) -> None:
        """What was logged so far cannot be the cause of a later failure."""
        self.read()
        self.lines.clear()
        self._starting = False

    def close(self) -> None:
        while self.read():
            pass
        self._take([self._unfinished])
        self._file.close()

    def scrubbed(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, HIDDEN)
        return hide_secrets(text)

    def _take(self, lines: list[bytes]) -> None:
        events: list[Event] = []
        now = self._feed.now()
        for raw in lines:
            line = self.scrubbed(strip_colours(raw[:_LONGEST_LINE].decode(errors="replace")))
            if not (line := line.rstrip()) or _is_our_polling(line):
                continue
            self.lines.append(line)
            events.append(LogLine(now, line))
            if (slow := slow_path(line, now)) and slow.message not in self._slow_paths:
                self._slow_paths.add(slow.message)
                events.append(slow)
            if not self._starting:
                continue
            self._attention.read(line)
            self.serving |= bool(_SERVING.search(line))
            if "with config:" in line and "speculative_config=" in line:
                self.startup = read_startup(line)
            if (stage := stage_of(line)) and stage != self._stage:
                self._stage = stage
                events.append(Stage(now, *stage))
        if events:
            self._feed.emit(*events)


def _is_our_polling(line: str) -> bool:
    return '"GET /metrics' in line or '"GET /health HTTP/1.1" 200' in line
