"""One request to one server. An answer that outlives a restart takes several of them."""

import asyncio
import contextlib
import secrets

from specview.engine.live.requests import Ending
from specview.engine.vllm.client.asking import request_for
from specview.engine.vllm.client.completions import CompletionChoice, ending_for
from specview.engine.vllm.client.departure import Departure
from specview.engine.vllm.rounds.estimator import RoundEstimator
from specview.engine.vllm.rounds.tracker import RoundTracker, TrackedRequest
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.running.probe_observer import OVERDUE_TICKS
from specview.engine.vllm.running.server import Server
from specview.engine.vllm.running.ticks import TICK_SECONDS
from specview.sessions.errors import SpecviewError
from specview.sessions.model.events import Dropped
from specview.sessions.model.settings import Prompt

_ARRIVAL_TICKS = 2  # an aborted request that the probe has not seen by then never arrived


class Generation:
    """Sends the request, and adds its rounds to the transcript: by the probe, or by its stream."""

    def __init__(
        self, server: Server, transcript: Transcript, prompt: Prompt, max_tokens: int
    ) -> None:
        """The prompt's ids end with the answer so far, which counts towards `max_tokens`."""
        self.reason: Ending | None = None  # set as soon as the engine is known to have finished
        self._server = server
        self._transcript = transcript
        self._tracker: RoundTracker | None = None
        self._tracked: TrackedRequest | None = None
        self._segment: int | None = None
        self._earlier_tokens = len(transcript.kept)
        tokens_left = max_tokens - self._earlier_tokens
        self._path, self._body = request_for(prompt, transcript.sampling, tokens_left)
        if server.kind == "measure":  # a repeated prompt must not hit the prefix cache
            self._body.setdefault("cache_salt", secrets.token_hex(16))

    async def run(self, departure: Departure | None = None) -> None:
        """Cancelling this closes the connection, and vLLM then aborts the request."""
        server = self._server
        server.open_requests += 1
        try:
            if server.probe:
                await self._follow_probe(server.probe.tracker)
            else:
                await self._follow_stream(departure)
        finally:
            server.open_requests -= 1

    async def wait_for_last_rounds(self) -> None:
        """After an abort, vLLM still counts the rounds in flight, so they must be recorded too."""
        tracked = self._tracked
        if tracked is None:
            return
        for tick in range(2 * OVERDUE_TICKS):
            if await _ends_within_a_tick(tracked):
                return
            if tick >= _ARRIVAL_TICKS and not tracked.seen:
                return

    def detach(self) -> None:
        """Stops the probe's rounds from being added to the answer."""
        if self._tracker and self._tracked:
            self._tracker.forget(self._tracked)
            if self._tracked.reason in ("stop", "length"):
                self.reason = self._tracked.reason

    async def _follow_probe(self, tracker: RoundTracker) -> None:
        """The probe reports every token, so the request is not streamed."""
        server = self._server
        self._tracker = tracker
        tracked = tracker.expect(self._transcript)
        self._tracked = tracked
        reply = await server.api.complete(self._path, **self._body, request_id=tracked.name)
        while server.probe and not await _ends_within_a_tick(tracked):
            if server.quiet_ticks > OVERDUE_TICKS:
                break
        self.detach()
        self.reason = ending_for(reply.finish_reason)
        if reply.token_ids is not None:
            self._reconcile(reply.token_ids)

    def _reconcile(self, answer: list[int]) -> None:
        """Checks the probe's tokens against the API's, and adds any that the probe missed."""
        server = self._server
        feed = server.feed
        reported = self._transcript.kept[self._earlier_tokens :]
        if self._body.get("stop"):  # the engine runs on until the API server finds the stop string
            reported = reported[: len(answer)]
        if answer[: len(reported)] != reported:
            message = "The probe's tokens differ from those that vLLM's API returned."
            feed.notice("warning", message, "Distrust this answer's rounds, and report it.")
            return
        missed = answer[len(reported) :]
        if missed:
            if server.probe:
                feed.emit(Dropped(feed.now(), 1))
            estimator = RoundEstimator(self._transcript, server.vocabulary)
            self._emit_estimates(estimator, CompletionChoice(token_ids=missed), feed.now(), k=0)

    async def _follow_stream(self, departure: Departure | None) -> None:
        server = self._server
        k = server.drafting.k or 0
        estimator = RoundEstimator(self._transcript, server.vocabulary)
        has_text = False

        def take(chunk: CompletionChoice, read_at: float) -> None:
            nonlocal has_text
            server.note_progress()
            if chunk.token_ids:
                server.counters.expected_tokens += len(chunk.token_ids)
                self._emit_estimates(estimator, chunk, server.feed.at(read_at), k)
            elif chunk.words:
                has_text = True
            if chunk.finish_reason:
                self.reason = ending_for(chunk.finish_reason)

        await server.api.follow(self._path, self._body, take, departure)
        if has_text and estimator.last_time is None:
            raise SpecviewError(
                f"{server.api.name} sent text but no token ids, so its tokens cannot be counted.",
                "Give vLLM's own URL: a gateway may drop `return_token_ids` from the request.",
            )

    def _emit_estimates(
        self, estimator: RoundEstimator, chunk: CompletionChoice, t: float, k: int
    ) -> None:
        server = self._server
        if self._segment is None:
            self._segment = server.segment(None, self._transcript.sampling)
        server.counters.segment = self._segment
        rounds = estimator.rounds_of(chunk, t, self._segment, k)
        if server.kind == "measure":  # nobody watches its tokens
            server.feed.emit_soon(rounds)
        else:
            server.feed.emit(*rounds)


async def _ends_within_a_tick(tracked: TrackedRequest) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(TICK_SECONDS):
            await tracked.ended.wait()
    return tracked.ended.is_set()
