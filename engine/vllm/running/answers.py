"""Our requests on vLLM. One that a restart interrupts goes on from its last token."""

import asyncio
import contextlib
import secrets
from array import array
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.requests import Ending, Job, RequestQueue, RequestTasks
from specview.engine.live.source import DEFAULT_MAX_TOKENS, CacheFacts, EngineOptions
from specview.engine.vllm.client.api import Refused
from specview.engine.vllm.client.asking import request_for
from specview.engine.vllm.client.completions import Choice, ending_for
from specview.engine.vllm.client.transport import Departure
from specview.engine.vllm.rounds.tracker import Run
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.running.engine import PROBE_TICKS, TICK_SECONDS, RunningVllm
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.body import (
    GRAMMAR_FIELDS,
    TEMPLATE_FIELDS,
    forces_a_tool,
    without,
)
from specview.sessions.model.events import Dropped
from specview.sessions.model.settings import Prompt

LEAD_SECONDS = 0.25  # to write a request out and connect, before it is due
_ANSWERS_REMEMBERED = 10_000
_TOP_LOGPROBS = 20  # vLLM's default limit
_OF_THE_WHOLE_ANSWER = (
    *GRAMMAR_FIELDS,
    *("presence_penalty", "frequency_penalty", "thinking_token_budget"),
)


class VllmRequests(RequestTasks):
    def __init__(self, options: EngineOptions, requests: RequestQueue, feed: Feed) -> None:
        super().__init__(requests, feed)
        self._token_ids: dict[int, int] = {}
        self._raw, self._thinking = options.raw, options.thinking
        self._in_turn = asyncio.Lock()  # so that requests start in the order of their prompts
        self._begun: WeakKeyDictionary[Job, tuple[list[int], Transcript]] = WeakKeyDictionary()
        self._answered: dict[int, tuple[array[int], int]] = {}  # the ids, and the prompt's share

    def send_to(self, launch: RunningVllm) -> None:
        self._launch = launch
        self.resume()

    async def suspend(self) -> None:
        if not self._serving:
            return
        self._launch.stop_listening()
        await super().suspend()
        if not self._launch.death.done() and not self._launch.stalled:
            await self._launch.counting.read()

    @property
    def cache(self) -> CacheFacts:
        return self._launch.counting.cache if self._serving else CacheFacts()

    async def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        ids = await self._tokenize(prompt) if self._serving else ()
        # A sweep holds all its prompts. With one object for each id, an id takes 8 bytes, not 40.
        return tuple(map(self._token_ids.setdefault, ids, ids))

    async def margin(self, request: int, index: int, token_a: int, token_b: int) -> float | None:
        """One-token requests verify no draft, so they add nothing to the acceptance counters."""
        ids, prompt_tokens = self._answered.get(request, (array("i"), 0))
        if not (self._serving and ids and 0 <= index <= len(ids) - prompt_tokens):
            return None
        launch, prefix = self._launch, ids[: prompt_tokens + index].tolist()

        async def score(**body: Any) -> Choice:
            name = launch.tracker.new_name()
            return await launch.api.complete(max_tokens=1, temperature=0, request_id=name, **body)

        choice = await score(prompt=prefix, logprobs=_TOP_LOGPROBS, return_tokens_as_token_ids=True)
        rows = choice.logprobs.top_logprobs if choice.logprobs else None
        top = next(iter(rows or ()), None) or {}
        found = []
        for token in (token_a, token_b):
            logprob = top.get(f"token_id:{token}")
            if logprob is None:
                scored = await score(prompt=[*prefix, token], prompt_logprobs=0)
                entry = ((scored.prompt_logprobs or [None])[-1] or {}).get(str(token))
                if entry is None or entry.logprob is None:
                    return None
                logprob = entry.logprob
            found.append(logprob)
        return found[0] - found[1]

    async def _settle(self) -> None:
        if not (self._launch.generating or self._launch.probed):
            await self._launch.counting.settle()

    async def _answer(self, job: Job) -> Ending | None:
        launch = self._launch
        if job not in self._begun:
            async with self._in_turn:
                prompt = await launch.unless_dead(self._tokenize(job.prompt))
            self._begun[job] = prompt, Transcript(job.request, job.sampling)
        prompt, transcript = self._begun[job]
        thinking = launch.tracker.vocabulary.opens_thinking(prompt)
        announce = partial(self._requests.announce, job, prompt, thinking)
        departure = Departure(job.due, announce) if job.due and not launch.probed else None
        if departure is None:
            announce()
        limit = _answer_limit(len(prompt), job.max_tokens, launch.context_length)
        if len(transcript.kept) >= limit:
            return "length"
        asked = self._with_thinking(job.prompt)
        if transcript.kept:
            asked = self._what_is_left(job, asked, len(transcript.kept))
        generation = Generation(
            launch, transcript, replace(asked, ids=(*prompt, *transcript.kept)), limit
        )
        try:
            await launch.unless_dead(generation.run(departure))
        except asyncio.CancelledError:
            if self._serving:
                await generation.wind_down()
        finally:
            generation.detach()
            self._answered[job.request] = array("i", prompt + transcript.kept), len(prompt)
            if len(self._answered) > _ANSWERS_REMEMBERED:
                del self._answered[next(iter(self._answered))]
        return generation.reason

    def _what_is_left(self, job: Job, prompt: Prompt, done: int) -> Prompt:
        """To a new engine the answer so far is prompt, which no grammar or penalty looks at."""
        body = prompt.body
        lost = [key for key in _OF_THE_WHOLE_ANSWER if body.get(key)]
        if lost := lost + ["tool_choice"] * forces_a_tool(body):
            message = f"Request {job.request} goes on without its {', '.join(lost)}."
            self._feed.notice("warning", message, "A restart cannot keep that: ask again.")
        shortest = {"min_tokens": max(body["min_tokens"] - done, 0)} if "min_tokens" in body else {}
        return without(replace(prompt, body=body | shortest), lost)

    def _with_thinking(self, prompt: Prompt) -> Prompt:
        if self._thinking is None:
            return prompt
        # Templates know the switch by one name or the other.
        switch = dict.fromkeys(("enable_thinking", "thinking"), self._thinking)
        switch = prompt.body.get("chat_template_kwargs", {}) | switch
        return replace(prompt, body=prompt.body | {"chat_template_kwargs": switch})

    async def _tokenize(self, prompt: Prompt) -> list[int]:
        api = self._launch.api
        if prompt.ids:
            return list(prompt.ids)
        if not self._raw:
            body = self._with_thinking(prompt).body
            extra = {key: body[key] for key in TEMPLATE_FIELDS if key in body}
            messages = msgspec.to_builtins(prompt.messages)
            try:
                return (await api.tokenize(messages=messages, **extra)).tokens
            except SpecviewError as refusal:
                if "must provide a chat template" not in refusal.detail:
                    raise
            self._raw = True
            self._feed.notice("info", "The model has no chat template: prompts go in as they are.")
        return (await api.tokenize(prompt=prompt.untemplated)).tokens


def _answer_limit(prompt_tokens: int, max_tokens: int | None, context_length: int) -> int:
    room = context_length - prompt_tokens
    if room <= 0:
        raise Refused(
            f"The prompt has {prompt_tokens} tokens, and the context holds {context_length}.",
            "Shorten the prompt or start a new chat, or raise: -- --max-model-len N",
        )
    return min(room, DEFAULT_MAX_TOKENS if max_tokens is None else max_tokens)


class Generation:
    def __init__(
        self, launch: RunningVllm, transcript: Transcript, prompt: Prompt, max_tokens: int
    ) -> None:
        """The prompt's ids end with the answer so far."""
        self.reason: Ending | None = None  # set as soon as the engine is known to have finished
        self._launch, self._transcript = launch, transcript
        self._run: Run | None = None
        self._segment: int | None = None
        self._before = len(transcript.kept)
        self._path, self._body = request_for(prompt, transcript.sampling, max_tokens - self._before)
        if launch.kind == "measure":
            self._body.setdefault("cache_salt", secrets.token_hex(16))

    async def run(self, departure: Departure | None = None) -> None:
        """Cancelling it closes the connection, and vLLM then aborts the request."""
        self._launch.generating += 1
        try:
            await (self._watch() if self._launch.probed else self._stream(departure))
        finally:
            self._launch.generating -= 1

    async def wind_down(self) -> None:
        """After an abort, vLLM still counts the rounds in flight: waits for them."""
        if self._run:
            for tick in range(2 * PROBE_TICKS):
                if await self._ends_within_a_tick(self._run) or (tick > 1 and not self._run.seen):
                    break

    def detach(self) -> None:
        """No round is added to the answer from here on."""
        if self._run:
            self._launch.tracker.forget(self._run)
            if self._run.reason in ("stop", "length"):
                self.reason = self._run.reason

    async def _watch(self) -> None:
        """The probe brings every token, so the API server is spared a stream."""
        launch = self._launch
        run = self._run = launch.tracker.expect(self._transcript)
        choice = await launch.api.complete(self._path, **self._body, request_id=run.name)
        while launch.probed and not await self._ends_within_a_tick(run):
            if launch.quiet_ticks > PROBE_TICKS:
                break
        self.detach()
        self.reason = ending_for(choice.finish_reason)
        answer, seen = choice.token_ids or [], self._transcript.kept[self._before :]
        if self._body.get("stop"):  # the engine runs on until the API server has found it
            seen = seen[: len(answer)]
        if answer[: len(seen)] != seen and choice.token_ids is not None:
            message = "The probe's tokens differ from those that vLLM's API returned."
            launch.feed.notice("warning", message, "Distrust this answer's rounds, and report it.")
        elif unseen := answer[len(seen) :]:
            if launch.probed:
                launch.feed.emit(Dropped(launch.feed.now(), 1))
            self._estimate(unseen, 0, launch.feed.now(), None, "")

    async def _stream(self, departure: Departure | None) -> None:
        launch, k = self._launch, self._launch.drafting.k or 0
        previous: float | None = None
        has_text = False

        def take(chunk: Choice, read_at: float) -> None:
            nonlocal previous, has_text
            launch.quiet_ticks = 0
            has_text = has_text or bool(chunk.words)
            if tokens := chunk.token_ids:
                now = launch.feed.at(read_at)
                seconds = None if previous is None else round(now - previous, 6)
                previous = now
                launch.counting.streamed += len(tokens)
                self._estimate(tokens, k, now, seconds, chunk.words)
            if chunk.finish_reason:
                self.reason = ending_for(chunk.finish_reason)

        await launch.api.follow(self._path, self._body, take, departure)
        if has_text and previous is None:
            raise SpecviewError(
                f"{launch.api.name} sent text but no token ids, so its tokens cannot be counted.",
                "Give vLLM's own URL: a gateway may drop `return_token_ids` from the request.",
            )

    def _estimate(
        self, tokens: list[int], k: int, t: float, seconds: float | None, text: str
    ) -> None:
        launch, transcript = self._launch, self._transcript
        if self._segment is None:
            self._segment = launch.segment(None, transcript.sampling)
        launch.counting.segment = self._segment
        vocabulary = launch.tracker.vocabulary
        launch.feed.emit(
            *transcript.estimate(vocabulary, tokens, k, t, self._segment, seconds, text)
        )

    @staticmethod
    async def _ends_within_a_tick(run: Run) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TICK_SECONDS):
                await run.ended.wait()
        return run.ended.is_set()
