"""Streams the answers to typed prompts from the first server that can be read."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import msgspec

from specview.engine.live.requests import Ending, Job, RequestTasks
from specview.engine.live.source import DEFAULT_MAX_TOKENS
from specview.engine.vllm.attach.fleet import Ledger
from specview.engine.vllm.attach.poller import Poller, last_reading
from specview.engine.vllm.attach.recount import recount
from specview.engine.vllm.client.api import CHAT, Client, Refused, Unavailable
from specview.engine.vllm.client.asking import request_for
from specview.engine.vllm.client.completions import Choice, ending_for, estimate_rounds, share_out
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.metrics import model_id
from specview.sessions.model.events import Recounted, Round
from specview.sessions.model.settings import MAX_K

SILENCE_SECONDS = 300.0  # a busy server can queue a request for minutes
_COUNTER_LAG_SECONDS = 0.1  # vLLM counts a step just after it has sent the step's chunk
_CLOSING_SECONDS = 2.0
_ABOUT_LENGTH = ("max_tokens", "context length", "max_model_len")


class PromptSender(RequestTasks):
    _asked: Poller | None = None

    def send_to(self, pollers: list[Poller]) -> None:
        self._pollers = pollers
        self.resume()

    async def _answer(self, job: Job) -> Ending:
        self._requests.announce(job)
        fleet = self._pollers[0].fleet
        known = [poller for poller in self._pollers if poller.name in fleet.answering]
        poller = self._asked = next((p for p in known if p.name not in fleet.troubles), known[0])
        return await _Exchange(job, poller.client, fleet.answering[poller.name]).run()

    async def _settle(self) -> None:
        if self._asked:
            await asyncio.sleep(_COUNTER_LAG_SECONDS)
            await last_reading([self._asked])


@dataclass
class _Exchange:
    """Asks for one answer, and again for less where the server refuses."""

    job: Job
    client: Client
    ledger: Ledger
    alias: str | None = None  # the API's name for the model, where its counters have another
    chat: bool = True
    token_texts: bool = True
    bounded: bool = True

    async def run(self) -> Ending:
        while True:
            try:
                async with asyncio.timeout(SILENCE_SECONDS) as silence:
                    return await self._follow(silence)
            except TimeoutError:
                next_step = "Check the firewall and the server's load."
                raise Unavailable(f"{self.client.name} stopped answering.", next_step) from None
            except Refused as refusal:
                if refusal.status == 404 and self.alias is None:
                    self.alias = await _served_name(self.client, self.ledger.model)
                elif refusal.status != 400 or not self._ask_for_less(refusal.detail.lower()):
                    raise

    def _ask_for_less(self, refusal: str) -> bool:
        """Gives up something that the user did not ask for, if that is what the server minds."""
        about_length = any(words in refusal for words in _ABOUT_LENGTH)
        if self.chat and "chat template" in refusal:
            self.chat = False
        elif self.token_texts and "logprob" in refusal:
            self.token_texts = False
        elif self.bounded and self.job.max_tokens is None and about_length:
            self.bounded = False
        else:
            return False
        return True

    def _request(self, limit: int) -> tuple[str, dict[str, Any]]:
        job, bound = self.job, limit if self.bounded else None
        path, body = request_for(job.prompt, job.sampling, bound, chat=self.chat)
        body["model"] = self.alias or self.ledger.model
        body["stream_options"] = {"include_usage": True}  # per-request metrics come with it
        if self.token_texts:
            body["logprobs"] = True if path == CHAT else 0
        return path, body

    async def _follow(self, silence: asyncio.Timeout) -> Ending:
        name, ledger, feed = self.client.name, self.ledger, self.ledger.feed
        left = self.job.max_tokens or DEFAULT_MAX_TOKENS
        previous: float | None = None
        estimates: list[Round] = []
        stream = self.client.stream(*self._request(left))
        async with contextlib.aclosing(stream):
            while True:
                choice = await anext(stream)
                now = max(feed.now(), (previous or 0) + 1e-6)  # their times tell chunks apart
                seconds = None if previous is None else round(now - previous, 6)
                k = ledger.launched_k or MAX_K
                if rounds := rounds_of(choice, now, self.job.request, ledger.segment, k, seconds):
                    feed.emit(*rounds)
                    estimates += rounds
                    previous, left = now, left - sum(round_.kept for round_ in rounds)
                    silence.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)
                if choice.finish_reason in ("abort", "error"):
                    raise SpecviewError(f"{name} gave the answer up.", "Read its log.")
                if choice.finish_reason:
                    metrics = choice.metrics or await _closing_metrics(stream)
                    if counted := recount(estimates, metrics):
                        feed.emit(Recounted(feed.now(), self.job.request, counted))
                    return ending_for(choice.finish_reason)
                if left < -MAX_K:
                    raise SpecviewError(
                        f"{name} went on past max_tokens.", "Check that it is vLLM."
                    )


async def _closing_metrics(stream: AsyncIterator[Choice]) -> object:
    """The answer is whole by now, whatever becomes of the stream."""
    with contextlib.suppress(SpecviewError, TimeoutError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            async for choice in stream:
                if choice.metrics:
                    return choice.metrics
    return None


def rounds_of(
    choice: Choice, t: float, request: int, segment: int, k: int, seconds: float | None
) -> list[Round]:
    """A chunk that does not count its tokens is shown as one token, and has no speed."""
    ids, pieces = choice.token_ids or [], choice.pieces
    if min(ids, default=0) < 0 or max(ids, default=0) > 2**53:
        ids = []
    texts = share_out(choice.words, pieces) if pieces or choice.words else []
    return estimate_rounds(t, request, segment, ids, texts, k, seconds if pieces else None)


class _Model(msgspec.Struct):
    id: str
    root: str | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


async def _served_name(client: Client, model: str) -> str:
    page = await client.get("/v1/models")
    try:
        served = client.decode(page, _Models).data
    except SpecviewError:
        return model
    same = [card for card in served if model in (model_id(card.id), model_id(card.root or ""))]
    return same[0].id if same else served[0].id if len(served) == 1 else model
