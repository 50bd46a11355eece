"""The source for `specview sweep --url`: it measures a server that somebody else started."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from specview.engine.live.feed import Feed
from specview.engine.live.requests import as_failure
from specview.engine.live.source import EngineOptions, KvCacheStats
from specview.engine.vllm.attach.fleet import AttachOptions
from specview.engine.vllm.attach.source import Attachment
from specview.engine.vllm.client.address import Address, api_key
from specview.engine.vllm.client.api import Client
from specview.engine.vllm.running.answers import LEAD_SECONDS, VllmRequests
from specview.engine.vllm.running.found import FoundServer, base_model
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt

_REPLY_SECONDS = 30
# The server may count a few more tokens than it sends, as after a stop string.
_TOLERATED_SHARE = 0.1
_TOLERATED_TOKENS = 100


class ServerIdentity(NamedTuple):
    model: str
    version: str | None


def identify(address: Address) -> ServerIdentity:
    """Asks a server what it is, or raises why it cannot be measured."""

    async def ask() -> ServerIdentity:
        api = _client(address, busy=False)
        try:
            return ServerIdentity(await base_model(api), await api.version())
        finally:
            await api.close()

    return asyncio.run(ask())


class ServerSource(Attachment):
    _prompts: VllmRequests
    lead_seconds = LEAD_SECONDS

    def __init__(self, address: Address, options: EngineOptions, feed: Feed) -> None:
        super().__init__(AttachOptions((address,)), feed, options.concurrency, busy=True)
        self._prompts = VllmRequests(options, self._requests, feed)

    @property
    def cache(self) -> KvCacheStats:
        return self._prompts.cache

    def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        return self._thread.ask(self._prompts.tokenize(prompt)) or ()

    def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
        return self._thread.call(self._prompts.score(ids, start, top))

    async def _watch(self, outcome: Future[SpecviewError | None]) -> None:
        server = FoundServer(_client(self._options.servers[0], busy=True), self.feed)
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
        _warn_of_other_clients(server)
        await server.stop(reason)
        await server.api.close()
        self._requests.engine_gone("cancelled" if reason == "stopped" else "error")


def _warn_of_other_clients(server: FoundServer) -> None:
    """Compares the tokens that the server has counted with those that the sweep received."""
    counters = server.counters
    if counters.latest is None:
        return
    own_tokens = counters.expected_tokens
    other_tokens = counters.latest.tokens - own_tokens
    if other_tokens > max(_TOLERATED_TOKENS, _TOLERATED_SHARE * own_tokens):
        server.feed.notice(
            "warning",
            f"{server.api.name} made {other_tokens:,} tokens for other clients "
            f"meanwhile, beside {own_tokens:,} for this sweep.",
            "They slow it down, and count in its acceptance: measure it while it is idle.",
        )


def _client(address: Address, *, busy: bool) -> Client:
    return Client(address, _REPLY_SECONDS, api_key(), busy=busy)
