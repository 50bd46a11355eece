"""Answers the queued prompts on a server. After a restart, an answer resumes at its last token."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from specview.engine.live.event_loop import RequestTasks
from specview.engine.live.feed import Feed
from specview.engine.live.requests import NOT_RUNNING, Ending, Job, RequestQueue
from specview.engine.live.source import DEFAULT_MAX_TOKENS, EngineOptions, KvCacheStats
from specview.engine.vllm.client import scoring
from specview.engine.vllm.client.api import Client, Refused
from specview.engine.vllm.client.departure import Departure
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.running.generation import Generation
from specview.engine.vllm.running.server import Server
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.body import (
    GRAMMAR_FIELDS,
    TEMPLATE_FIELDS,
    forces_a_tool,
    without,
)
from specview.sessions.model.settings import Prompt

LEAD_SECONDS = 0.25  # the time to encode a request and connect, before it is due
# These depend on the whole answer so far, which a restarted engine sees only as prompt.
_LOST_IN_A_RESTART = (
    *GRAMMAR_FIELDS,
    "presence_penalty",
    "frequency_penalty",
    "thinking_token_budget",
)


class VllmRequests(RequestTasks):
    """specview's own requests, on whichever server it was last told to `send_to`."""

    def __init__(self, options: EngineOptions, requests: RequestQueue, feed: Feed) -> None:
        super().__init__(requests, feed)
        self._raw = options.raw
        self._thinking = options.thinking
        self._interned_ids: dict[int, int] = {}
        self._tokenizing = asyncio.Lock()  # so that requests start in the order of their prompts
        # Each started job's prompt ids and transcript, which outlive a restart.
        self._started: WeakKeyDictionary[Job, tuple[list[int], Transcript]] = WeakKeyDictionary()

    def send_to(self, server: Server) -> None:
        self._server = server
        self.resume()

    async def suspend(self) -> None:
        if not self._serving:
            return
        server = self._server
        if server.probe:
            server.probe.abandon()
        await super().suspend()
        if not server.death.done() and not server.stalled:
            await server.counters.read()

    @property
    def cache(self) -> KvCacheStats:
        return self._server.counters.cache if self._serving else KvCacheStats()

    async def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        if not self._serving:
            return ()
        ids = await self._tokenize(prompt)
        # A sweep holds all its prompts. With one object for each id, an id takes 8 bytes, not 40.
        return tuple(self._interned_ids.setdefault(token, token) for token in ids)

    async def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
        return await self._scores(lambda api: scoring.score(api, ids, start, top))

    async def decode_greedily(self, ids: Sequence[int], count: int, top: int) -> list[TokenScore]:
        return await self._scores(lambda api: scoring.decode_greedily(api, ids, count, top))

    async def _scores(
        self, ask: Callable[[Client], Awaitable[list[TokenScore]]]
    ) -> list[TokenScore]:
        """If the engine dies meanwhile, as of too little memory, that is the error."""
        if not self._serving:
            raise SpecviewError(NOT_RUNNING)
        server = self._server
        request = asyncio.create_task(server.unless_dead(ask(server.api)))
        awaited: list[asyncio.Future[Any]] = [request, server.death]
        try:
            await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
            if server.death.done():
                raise server.death.result()
            return request.result()
        finally:
            request.cancel()

    async def _settle(self) -> None:
        if not self._server.open_requests and not self._server.probe:
            await self._server.counters.settle()

    async def _answer(self, job: Job) -> Ending | None:
        server = self._server
        if job not in self._started:
            async with self._tokenizing:
                prompt_ids = await server.unless_dead(self._tokenize(job.prompt))
            self._started[job] = prompt_ids, Transcript(job.request, job.sampling)
        prompt_ids, transcript = self._started[job]

        thinking = server.vocabulary.opens_thinking(prompt_ids)
        announce = partial(self._requests.announce, job, prompt_ids, thinking)
        departure = None
        if job.due and not server.probe:
            departure = Departure(job.due, announce)
        else:
            announce()

        limit = _answer_limit(len(prompt_ids), job.max_tokens, server.context_length)
        if len(transcript.kept) >= limit:
            return "length"
        prompt = self._with_thinking(job.prompt)
        if transcript.kept:
            prompt = self._for_resuming(job, prompt, len(transcript.kept))
        prompt = replace(prompt, ids=(*prompt_ids, *transcript.kept))

        generation = Generation(server, transcript, prompt, limit)
        try:
            await server.unless_dead(generation.run(departure))
        except asyncio.CancelledError:
            if self._serving:
                await generation.wait_for_last_rounds()
        finally:
            generation.detach()
        return generation.reason

    def _for_resuming(self, job: Job, prompt: Prompt, tokens_done: int) -> Prompt:
        """Drops the fields that a restart cannot keep, with a warning, and adjusts min_tokens."""
        body = dict(prompt.body)
        lost = [key for key in _LOST_IN_A_RESTART if body.get(key)]
        if forces_a_tool(body):
            lost.append("tool_choice")
        if lost:
            message = f"Request {job.request} goes on without its {', '.join(lost)}."
            self._feed.notice("warning", message, "A restart cannot keep that: ask again.")
        if "min_tokens" in body:
            body["min_tokens"] = max(body["min_tokens"] - tokens_done, 0)
        return without(replace(prompt, body=body), lost)

    def _with_thinking(self, prompt: Prompt) -> Prompt:
        if self._thinking is None:
            return prompt
        # Chat templates know the switch by one name or the other.
        switches = {"enable_thinking": self._thinking, "thinking": self._thinking}
        template_kwargs = prompt.body.get("chat_template_kwargs", {}) | switches
        return replace(prompt, body=prompt.body | {"chat_template_kwargs": template_kwargs})

    async def _tokenize(self, prompt: Prompt) -> list[int]:
        api = self._server.api
        if prompt.ids:
            return list(prompt.ids)
        if not self._raw:
            body = self._with_thinking(prompt).body
            template_fields = {key: body[key] for key in TEMPLATE_FIELDS if key in body}
            messages = msgspec.to_builtins(prompt.messages)
            try:
                return (await api.tokenize(messages=messages, **template_fields)).tokens
            except SpecviewError as refusal:
                if "must provide a chat template" not in refusal.detail:
                    raise
            self._raw = True
            self._feed.notice("info", "The model has no chat template: prompts go in as they are.")
        return (await api.tokenize(prompt=prompt.untemplated)).tokens


def _answer_limit(prompt_tokens: int, max_tokens: int | None, context_length: int) -> int:
    context_left = context_length - prompt_tokens
    if context_left <= 0:
        raise Refused(
            f"The prompt has {prompt_tokens} tokens, and the context holds {context_length}.",
            "Shorten the prompt or start a new chat, or raise: -- --max-model-len N",
        )
    if max_tokens is None:
        max_tokens = DEFAULT_MAX_TOKENS
    return min(context_left, max_tokens)
