"""A server that somebody else started, measured as a launch of ours would be."""

import asyncio
from concurrent.futures import Future
from typing import NamedTuple

import msgspec

from specview.engine.live.feed import Feed
from specview.engine.live.requests import as_failure
from specview.engine.live.source import CacheFacts, EngineOptions
from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.attach.source import Attachment
from specview.engine.vllm.client.address import Address, api_key
from specview.engine.vllm.client.api import Client
from specview.engine.vllm.probe.messages import Orders
from specview.engine.vllm.running.answers import LEAD_SECONDS, VllmRequests
from specview.engine.vllm.running.engine import RunningVllm
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.metrics import model_id
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Prompt
from specview.sessions.store.redact import hide_secrets

_REPLY_SECONDS = 30
_OTHERS_SHARE, _OTHERS_TOKENS = 0.1, 100  # a stop string also leaves a few tokens unsent


class _Model(msgspec.Struct):
    id: str
    root: str | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


class ServerIdentity(NamedTuple):
    model: str
    version: str | None


def identify(address: Address) -> ServerIdentity:
    """Asks a server what it is, or raises why it cannot be measured."""

    async def ask() -> ServerIdentity:
        api = _client(address, busy=False)
        try:
            return ServerIdentity(await _model_of(api), await api.version())
        finally:
            await api.close()

    return asyncio.run(ask())


class ServerSource(Attachment):
    _prompts: VllmRequests
    lead_seconds = LEAD_SECONDS

    def __init__(self, address: Address, options: EngineOptions, feed: Feed) -> None:
        super().__init__(AttachOptions((address,)), feed, options.concurrency)
        self._prompts = VllmRequests(options, self._requests, feed)

    @property
    def cache(self) -> CacheFacts:
        return self._prompts.cache

    def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        return self._thread.ask(self._prompts.tokenize(prompt)) or ()

    def margin(self, request: int, index: int, token_a: int, token_b: int) -> float | None:
        return self._thread.ask(self._prompts.margin(request, index, token_a, token_b))

    async def _watch(self, outcome: Future[SpecviewError | None]) -> None:
        server = _Server(_client(self._options.servers[0], busy=True), self.feed)
        reason: ev.EndReason = "stopped"
        try:
            await server.start()
            self._prompts.send_to(server)
            raise await asyncio.shield(server.death)
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self.feed.fail(as_failure(error, "specview failed on that server."))
            reason = "died" if server.ready else "failed"
        await self._prompts.suspend()
        await server.stop(reason)
        self._requests.engine_gone("cancelled" if reason == "stopped" else "error")


class _Server(RunningVllm):
    kind = "measure"

    def __init__(self, api: Client, feed: Feed) -> None:
        super().__init__(api, feed, Orders(None, False), concurrency=1)
        self.probed = False
        self._announced = False

    async def start(self) -> None:
        model = await _model_of(self.api)
        await self._look_around()
        await self.counting.begin()
        if counters := self.counting.reading:
            self.drafting = Drafting(k=counters.k) if counters.speculates else NO_DRAFTER
        self._learn(model, self.drafting)
        version = await self.api.version()
        await self._announce_ready({"vllm": version} if version else {}, {})

    async def stop(self, reason: ev.EndReason) -> None:
        await self._stop_tasks()
        await self.api.close()
        reading, ours = self.counting.reading, self.counting.streamed
        if reading and reading.tokens - ours > max(_OTHERS_TOKENS, _OTHERS_SHARE * ours):
            self.feed.notice(
                "warning",
                f"{self.api.name} made {reading.tokens - ours:,} tokens for other clients "
                f"meanwhile, beside {ours:,} for this sweep.",
                "They slow it down, and count in its acceptance: measure it while it is idle.",
            )
        if not self._announced:
            self._learn("", self.drafting)
        self.feed.emit(ev.LaunchEnded(self.feed.now(), self._number, reason))

    def _learn(self, model: str, launched: Drafting) -> None:
        command = "specview", "sweep", "--url", self.api.address.root
        started = self._number, "attach", model, self.kind, launched, command
        self._announced = True
        self.feed.emit(ev.LaunchStarted(self.feed.now(), *started))

    def _failure(self) -> SpecviewError:
        return SpecviewError(f"{self.api.name} has stopped answering.", "Read its log.")


def _client(address: Address, *, busy: bool) -> Client:
    return Client(address, _REPLY_SECONDS, api_key(), busy=busy)


async def _model_of(api: Client) -> str:
    """The first is the base model, which answers a request that names none."""
    served = api.decode(await api.get("/v1/models"), _Models).data
    return hide_secrets(model_id(served[0].root or served[0].id)) if served else ""
