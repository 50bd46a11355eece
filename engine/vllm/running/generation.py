"""Runs one answer, or what is left of it, on one launch."""

import asyncio
import contextlib
import secrets

from specview.engine.api.client import COMPLETIONS
from specview.engine.api.completions import ending_for, request_body
from specview.engine.requests.queue import Ending
from specview.engine.vllm.rounds.tracker import Run
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.running.launch import PROBE_TICKS, TICK_SECONDS, VllmLaunch
from specview.sessions.events import Dropped


class Generation:
    def __init__(
        self, launch: VllmLaunch, transcript: Transcript, prompt: list[int], max_tokens: int
    ) -> None:
        self.reason: Ending | None = None  # set as soon as the engine is known to have finished
        self._launch, self._transcript = launch, transcript
        self._run: Run | None = None
        self._segment: int | None = None
        self._before = len(transcript.kept)
        left, so_far = max_tokens - self._before, prompt + transcript.kept
        self._body = request_body(transcript.sampling, left, prompt=so_far)
        if launch.plan.options.kind == "measure":
            self._body["cache_salt"] = secrets.token_hex(16)

    async def run(self) -> None:
        """Cancelling it closes the connection, and vLLM then aborts the request."""
        self._launch.generating += 1
        try:
            await (self._watch() if self._launch.plan.probed else self._stream())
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
        choice = await launch.api.complete(**self._body, request_id=run.name)
        while launch.plan.probed and not await self._ends_within_a_tick(run):
            if launch.quiet_ticks > PROBE_TICKS:
                break
        self.detach()
        self.reason = ending_for(choice.finish_reason)
        answer, seen = choice.token_ids or [], self._transcript.kept[self._before :]
        if answer[: len(seen)] != seen and choice.token_ids is not None:
            message = "The probe's tokens differ from those that vLLM's API returned."
            launch.feed.notice("warning", message, "Distrust this answer's rounds, and report it.")
        elif unseen := answer[len(seen) :]:
            if launch.plan.probed:
                launch.feed.emit(Dropped(launch.feed.now(), 1))
            self._estimate(unseen, 0, launch.feed.now(), None, "")

    async def _stream(self) -> None:
        launch, previous = self._launch, None
        k = launch.plan.drafting.k or 0
        async with contextlib.aclosing(launch.api.stream(COMPLETIONS, self._body)) as chunks:
            async for chunk in chunks:
                launch.quiet_ticks = 0
                if tokens := chunk.token_ids:
                    now = launch.feed.now()
                    seconds = None if previous is None else round(now - previous, 6)
                    previous = now
                    launch.counting.streamed += len(tokens)
                    self._estimate(tokens, k, now, seconds, chunk.words)
                if chunk.finish_reason:
                    self.reason = ending_for(chunk.finish_reason)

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
