"""Streams the answers to typed prompts from the first replica that can be read."""

import asyncio
from dataclasses import dataclass
from typing import Any

from specview.engine.live.event_loop import RequestTasks
from specview.engine.live.requests import Ending, Job
from specview.engine.live.source import DEFAULT_MAX_TOKENS
from specview.engine.vllm.attach.ledger import ReplicaLedger
from specview.engine.vllm.attach.poller import Poller, take_last_readings
from specview.engine.vllm.attach.recount import recount
from specview.engine.vllm.client.api import CHAT, Client, Refused, Unavailable
from specview.engine.vllm.client.asking import request_for
from specview.engine.vllm.client.completions import CompletionChoice, ending_for
from specview.engine.vllm.rounds.estimator import RoundEstimator
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.engine.vllm.running.found import ServedModels
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.metrics import model_id
from specview.sessions.model.events import Recounted, Round
from specview.sessions.model.settings import MAX_K

SILENCE_SECONDS = 300.0  # a busy server can queue a request for minutes
_COUNTER_LAG_SECONDS = 0.1  # vLLM counts a step just after it has sent the step's chunk
_METRICS_SECONDS = 2.0  # to wait for the per-request metrics, once the answer is whole
_LENGTH_WORDS = ("max_tokens", "context length", "max_model_len")


class PromptSender(RequestTasks):
    _last_used: Poller | None = None

    def send_to(self, pollers: list[Poller]) -> None:
        self._pollers = pollers
        self.resume()

    async def _answer(self, job: Job) -> Ending:
        self._requests.announce(job)
        poller = self._choose_replica()
        self._last_used = poller
        ledger = poller.fleet.prompt_ledgers[poller.name]
        return await _PromptRequest(job, poller.client, ledger).run()

    def _choose_replica(self) -> Poller:
        """The first healthy replica, or else the first that has ever been read."""
        fleet = self._pollers[0].fleet
        known = [poller for poller in self._pollers if poller.name in fleet.prompt_ledgers]
        for poller in known:
            if poller.name not in fleet.errors:
                return poller
        return known[0]

    async def _settle(self) -> None:
        if self._last_used:
            await asyncio.sleep(_COUNTER_LAG_SECONDS)
            await take_last_readings([self._last_used])


@dataclass
class _PromptRequest:
    """Asks for one answer. If the server refuses, it asks again with a simpler request."""

    job: Job
    client: Client
    ledger: ReplicaLedger
    served_name: str | None = None  # the API's name for the model, if its counters use another
    use_chat: bool = True
    ask_logprobs: bool = True  # they come with each token's own text
    send_max_tokens: bool = True

    async def run(self) -> Ending:
        while True:
            try:
                return await self._stream()
            except Refused as refusal:
                if refusal.status == 404 and self.served_name is None:
                    self.served_name = await _served_name(self.client, self.ledger.model)
                elif refusal.status != 400 or not self._simplify(refusal.detail.lower()):
                    raise

    def _simplify(self, refusal: str) -> bool:
        """Drops the field that the refusal names, unless the user asked for it."""
        names_length = any(words in refusal for words in _LENGTH_WORDS)
        if self.use_chat and "chat template" in refusal:
            self.use_chat = False
        elif self.ask_logprobs and "logprob" in refusal:
            self.ask_logprobs = False
        elif self.send_max_tokens and self.job.max_tokens is None and names_length:
            self.send_max_tokens = False
        else:
            return False
        return True

    def _path_and_body(self, max_tokens: int) -> tuple[str, dict[str, Any]]:
        limit = max_tokens if self.send_max_tokens else None
        path, body = request_for(self.job.prompt, self.job.sampling, limit, chat=self.use_chat)
        body["model"] = self.served_name or self.ledger.model
        body["stream_options"] = {"include_usage": True}  # per-request metrics come with it
        if self.ask_logprobs:
            body["logprobs"] = True if path == CHAT else 0
        return path, body

    async def _stream(self) -> Ending:
        name = self.client.name
        max_tokens = self.job.max_tokens or DEFAULT_MAX_TOKENS
        path, body = self._path_and_body(max_tokens)
        timeout = asyncio.timeout(SILENCE_SECONDS)
        answer = _StreamedAnswer(self.job, name, self.ledger, max_tokens, timeout)
        # Once the answer is whole, it does not matter what becomes of the stream.
        try:
            async with timeout:
                await self.client.follow(path, body, answer.take)
        except TimeoutError:
            if not answer.finish_reason:
                next_step = "Check the firewall and the server's load."
                raise Unavailable(f"{name} stopped answering.", next_step) from None
        except SpecviewError:
            if not answer.finish_reason:
                raise
        corrected = recount(answer.rounds, answer.metrics)
        if corrected:
            feed = self.ledger.feed
            feed.emit(Recounted(feed.now(), self.job.request, corrected))
        return ending_for(answer.finish_reason)


class _StreamedAnswer:
    """Emits the rounds of one stream, and moves its timeout as the answer makes progress."""

    def __init__(
        self,
        job: Job,
        server_name: str,
        ledger: ReplicaLedger,
        max_tokens: int,
        timeout: asyncio.Timeout,
    ) -> None:
        self.rounds: list[Round] = []
        self.finish_reason: str | None = None
        self.metrics: object = None
        self._server_name = server_name
        self._ledger = ledger
        self._tokens_left = max_tokens
        self._timeout = timeout
        self._estimator = RoundEstimator(Transcript(job.request, job.sampling), Vocabulary())

    def take(self, chunk: CompletionChoice, read_at: float) -> None:
        if not self.finish_reason:
            self._add(chunk)
        if self.finish_reason and chunk.metrics and not self.metrics:
            self.metrics = chunk.metrics
            self._time_out_in(0)  # nothing more is needed from the stream

    def _add(self, chunk: CompletionChoice) -> None:
        ledger = self._ledger
        # `recount` tells chunks apart by their times, so no two may have the same.
        t = max(ledger.feed.now(), (self._estimator.last_time or 0) + 1e-6)
        rounds = self._estimator.rounds_of(chunk, t, ledger.segment, ledger.launched_k or MAX_K)
        if rounds:
            ledger.feed.emit(*rounds)
            self.rounds += rounds
            self._tokens_left -= sum(round_.kept for round_ in rounds)
            self._time_out_in(SILENCE_SECONDS)
        if chunk.finish_reason in ("abort", "error"):
            raise SpecviewError(f"{self._server_name} gave the answer up.", "Read its log.")
        if chunk.finish_reason:
            self.finish_reason = chunk.finish_reason
            self._time_out_in(_METRICS_SECONDS)
        elif self._tokens_left < -MAX_K:
            message = f"{self._server_name} went on past max_tokens."
            raise SpecviewError(message, "Check that it is vLLM.")

    def _time_out_in(self, seconds: float) -> None:
        if not self._timeout.expired():
            self._timeout.reschedule(asyncio.get_running_loop().time() + seconds)


async def _served_name(client: Client, model: str) -> str:
    """The name under which the API serves the model that the counters call `model`."""
    page = await client.get("/v1/models")
    try:
        served = client.decode(page, ServedModels).data
    except SpecviewError:
        return model
    for candidate in served:
        if model in (model_id(candidate.id), model_id(candidate.root or "")):
            return candidate.id
    return served[0].id if len(served) == 1 else model
