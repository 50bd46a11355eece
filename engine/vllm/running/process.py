"""The `vllm serve` process: its private folder, its address, its start and its stop."""

import asyncio
import contextlib
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from specview.engine.live.feed import Feed
from specview.engine.vllm.address import SHARE_THE_SOCKET, ListenAddress
from specview.engine.vllm.client import address as api
from specview.engine.vllm.client.api import Client
from specview.engine.vllm.command import secret_values
from specview.engine.vllm.plan import LaunchPlan
from specview.engine.vllm.probe_folder import write_probe
from specview.engine.vllm.running import guard
from specview.engine.vllm.running.launcher import Launcher
from specview.engine.vllm.running.log import VllmLog
from specview.sessions.errors import SpecviewError

_REPLY_SECONDS = 10
_LONGEST_FOLDER = 64  # a socket's path holds 107 bytes, and vLLM names its own with 36


class VllmProcess:
    def __init__(self, plan: LaunchPlan, feed: Feed) -> None:
        """Makes the private folder, so `stop` must be called even if the start fails."""
        arguments = plan.options.arguments
        self.user_env = plan.options.variables  # a launcher's own are added once it has started
        self.address = ListenAddress.chosen_by(plan.options)
        self.shared = self.address.shared
        self.folder = _private_folder()
        self.probe_folder = self.folder / "probe"  # apart, so that nothing else can be imported
        if not self.shared:
            self.address = replace(self.address, socket_path=str(self.folder / guard.API))
        self.command = plan.command(self.address)
        variables = os.environ | self.user_env
        self.log = VllmLog(self.folder / "log", feed, secret_values(arguments, variables))
        key = arguments.value("--api-key") or variables.get("VLLM_API_KEY")
        where = api.Address(
            self.address.url, "vLLM", ours=True, socket_path=self.address.socket_path
        )
        self.api = Client(where, _REPLY_SECONDS, key, busy=plan.options.kind == "measure")
        self._plan = plan
        self._guard: subprocess.Popen[bytes] | None = None
        self.launcher: Launcher | None = None
        if plan.options.launcher:
            prefix = plan.options.launcher
            self.launcher = Launcher(prefix, self.folder, self._command_behind_launcher)

    async def prepare(self) -> None:
        self.address.check_free()
        if self.launcher:
            await self.launcher.open()
        if self._plan.probed:
            write_probe(self.probe_folder)

    def start(self) -> None:
        command = self.command
        env = os.environ | self._plan.options.env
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

    def _command_behind_launcher(
        self, inherited: dict[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Given the variables behind the launcher, returns the command and those to add."""
        options = self._plan.options
        self.user_env = inherited | options.env
        self.log.secrets += secret_values(options.arguments, self.user_env)
        return self.command, options.env | self._plan.environment(self.folder, self.user_env)

    @property
    def status(self) -> int | None:
        """The exit status, once all of vLLM's processes have gone. Above 128 for a signal."""
        return self._guard.poll() if self._guard else None

    def connection_problem(self) -> SpecviewError | None:
        """Explains a failed start if the socket or the launcher is to blame, and not vLLM."""
        lines = list(self.log.lines)
        if any("sock.bind(path)" in line for line in lines):
            message = f"vLLM could not make its socket {self.address.socket_path}."
            return SpecviewError(message, SHARE_THE_SOCKET, lines[-1])
        return self.launcher.failure(lines, self.status) if self.launcher else None

    async def stop(self) -> None:
        if self.launcher:
            await self.launcher.release()
            if self.launcher.was_reached:  # it ends by itself, and may first remove its container
                await self._wait_for_exit(guard.LAUNCHER_GRACE_SECONDS)
        if self._guard and self._guard.stdin:
            self._guard.stdin.close()
            await self._wait_for_exit(math.inf)
            await self._kill_what_the_guard_left()
            self.address.remove_socket()
        await self.api.close()
        self.log.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def _kill_what_the_guard_left(self) -> None:
        """Waits until they have gone, since the next launch needs their share of the GPU."""
        deadline = time.monotonic() + guard.GRACE_SECONDS
        with contextlib.suppress(OSError, ValueError):  # no file, or no process is left
            # The guard removes this file as it exits, so it is left only if the guard was killed.
            group = int((self.folder / guard.GROUP_FILE).read_text())
            while time.monotonic() < deadline:
                os.killpg(group, signal.SIGKILL)
                await asyncio.sleep(0.05)

    async def _wait_for_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.status is None and time.monotonic() < deadline:
            await asyncio.sleep(0.05)


def _private_folder() -> Path:
    parent = tempfile.gettempdir()
    is_short = len(os.fsencode(parent)) + len("/specview-12345678") <= _LONGEST_FOLDER
    # The path goes into a launcher's shell command, and into PYTHONPATH.
    is_plain = shlex.quote(parent) == parent and ":" not in parent
    if not (is_short and is_plain):
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix="specview-", dir=parent))
