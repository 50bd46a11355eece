"""One `vllm serve`, from its start to its end."""

import asyncio
import os
import shutil
from dataclasses import replace
from pathlib import Path

from specview.engine.api import address as api
from specview.engine.api.client import Client
from specview.engine.feed import Feed
from specview.engine.vllm import probe
from specview.engine.vllm.environment import secret_values
from specview.engine.vllm.plan import PROBE_PACKAGE, Plan
from specview.engine.vllm.server.address import Address
from specview.engine.vllm.server.log import Log
from specview.engine.vllm.server.process import ServerProcess, private_folder
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.log.failures import explain

_REPLY_SECONDS = 10


class VllmServer:
    def __init__(self, plan: Plan, feed: Feed) -> None:
        """Makes the private folder. Whatever follows, call `stop`."""
        user = plan.options.arguments
        self.user_env = {**os.environ, **plan.options.env}
        self.address = Address.chosen_by(plan.options)
        self.shared = self.address.shared
        self.folder = private_folder()
        self.probe_socket = self.folder / "probe.sock"
        if not self.shared:
            self.address = replace(self.address, socket_path=str(self.folder / "api.sock"))
        self.command = plan.command(self.address)
        self.log = Log(self.folder / "log", feed, secret_values(user, self.user_env))
        key = user.value("--api-key") or self.user_env.get("VLLM_API_KEY")
        where = api.Address(
            self.address.url, "vLLM", ours=True, socket_path=self.address.socket_path
        )
        self.api = Client(where, _REPLY_SECONDS, key)  # no request names the model: any name works
        self._plan = plan
        self._process: ServerProcess | None = None

    def start(self) -> None:
        self.address.check_free()
        if self._plan.probed:  # alone in its folder, so that it shadows nothing of vLLM's
            shutil.copytree(
                Path(probe.__file__).parent,
                self.folder / "probe" / PROBE_PACKAGE,
                ignore=shutil.ignore_patterns("__pycache__"),
                copy_function=shutil.copyfile,
            )
        env = self.user_env | self._plan.environment(self.folder, self.probe_socket)
        self._process = ServerProcess(self.folder, self.command, env, self.folder / "log")

    @property
    def exited(self) -> bool:
        return self._process is not None and self._process.status is not None

    async def wait_until_up(self) -> None:
        """With no time limit: compiling kernels can be silent for many minutes."""
        while not await self.api.healthy():
            await asyncio.sleep(0.25)

    def failure(self, message: str) -> SpecviewError:
        while self.log.read():
            pass
        return explain(self.log.lines, self._process.status if self._process else None, message)

    async def stop(self) -> None:
        if self._process:
            await self._process.stop()
            self.address.remove_socket()
        await self.api.close()
        self.log.close()
        shutil.rmtree(self.folder, ignore_errors=True)
