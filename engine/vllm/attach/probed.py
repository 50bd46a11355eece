"""The source for `specview attach --probe`: a server that has the probe on its PYTHONPATH."""

import asyncio
import math
from concurrent.futures import Future
from pathlib import Path

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.requests import as_failure
from specview.engine.live.source import EngineOptions
from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.attach.source import WITHOUT_READ_ONLY, Attachment
from specview.engine.vllm.client.api import Client
from specview.engine.vllm.probe.messages import Orders
from specview.engine.vllm.probe_folder import reserved
from specview.engine.vllm.running.answers import VllmRequests
from specview.engine.vllm.running.found import FoundServer, ProbeAccess, ProbeUnusable
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting

LEASE_SECONDS = 20.0  # a specview that is suspended, or behind a dead tunnel, must not hold k down
_RETRY_SECONDS = 1.0


class ProbedSource(Attachment):
    """Stays attached through restarts of the server. Each reconnection is a new launch."""

    _prompts: VllmRequests

    def __init__(self, options: AttachOptions, folder: Path, probabilities: bool, feed: Feed):
        orders = Orders(None, probabilities, LEASE_SECONDS)
        self._access = ProbeAccess(folder, orders, options.read_only)
        self._server: FoundServer | None = None
        super().__init__(options, feed)
        self._prompts = VllmRequests(EngineOptions("vllm", ""), self._requests, feed)

    def needs_consent(self, drafting: Drafting) -> bool:
        server = self._server
        return bool(server and server.serves(drafting) and not self.read_only)

    def configure(self, drafting: Drafting) -> None:
        if self.read_only:
            raise SpecviewError("With --read-only, k is never changed.", WITHOUT_READ_ONLY)
        server = self._server
        if not (server and server.announced):
            raise SpecviewError("The server's probe is not connected.", "Wait until it is back.")
        if not server.serves(drafting):
            launched = replace(server.drafting, k=server.max_k).label
            raise SpecviewError(
                f"The server was started with {launched}, and specview can only lower its k.",
                f"For {drafting.label}, start the server again with that setting.",
            )
        self._thread.post(server.change_k, drafting.k)

    async def _watch(self, outcome: Future[SpecviewError | None]) -> None:
        api = Client(self._options.servers[0], self._options.timeout, self._options.api_key)
        failure = SpecviewError("Stopped before a server answered.")
        try:
            with reserved(self._access.folder):
                await self._stay_attached(api, outcome)
        except asyncio.CancelledError:
            self._requests.close()
        except Exception as error:
            failure = as_failure(error, "Attaching failed.", "Check that the folder is yours.")
            self._requests.engine_gone("error", failure)
        await api.close()
        if not outcome.done():
            outcome.set_result(failure)

    async def _stay_attached(self, api: Client, outcome: Future[SpecviewError | None]) -> None:
        last_warning = ""
        while True:
            server = FoundServer(api, self.feed, self._access)
            self._server = server
            reason: ev.EndReason = "stopped"
            try:
                await server.start(math.inf if outcome.done() else self._options.wait)
                if not outcome.done():
                    outcome.set_result(None)
                last_warning = ""
                self._requests.open()
                self._prompts.send_to(server)
                raise await asyncio.shield(server.death)
            except SpecviewError as error:
                server.die(error)
                if isinstance(error, ProbeUnusable) or not outcome.done():
                    reason = "failed"
                    raise
                if error.message != last_warning:
                    last_warning = error.message
                    next_step = f"{error.next_step} specview keeps trying."
                    self.feed.notice("warning", error.message, next_step, error.detail)
            finally:
                self._server = None
                await self._prompts.suspend()
                await server.stop(reason)
            self._requests.engine_gone("error")
            await asyncio.sleep(_RETRY_SECONDS)
