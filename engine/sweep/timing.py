"""Runs prompts on one clean launch, and times them."""

import itertools
from collections.abc import Sequence

from specview.engine.source import Source
from specview.engine.sweep.plan import Batch, SweepPlan
from specview.engine.sweep.waiting import SessionWaiter
from specview.sessions.errors import SpecviewError
from specview.sessions.events import Trial
from specview.sessions.request import Request
from specview.sessions.segment import Segment
from specview.sessions.settings import Prompt
from specview.sessions.tally import Speed, Tally

WARM_UP_TOKENS = 32


class EngineFailed(Exception):
    """The cause is in the source's own error Notice."""

    def __init__(self, prompt: Prompt | None = None) -> None:
        self.prompt = prompt


class TimedLaunch:
    def __init__(self, plan: SweepPlan, source: Source, waiter: SessionWaiter) -> None:
        self.answered = 0
        self._plan, self._source, self._waiter = plan, source, waiter
        self._session = waiter.session
        self._earlier_launches = set(self._session.launches)

    def start(self) -> None:
        self._source.start()
        self._waiter.wait_for(self._is_ready, may_stall=True)

    def warm_up(self, concurrency: int) -> None:
        """Fills the batch once, so that compiling and first allocations are never timed."""
        prompts = list(itertools.islice(itertools.cycle(self._plan.prompts), concurrency))
        self.answer(prompts, min(self._plan.max_tokens or WARM_UP_TOKENS, WARM_UP_TOKENS))

    def answer(self, prompts: Sequence[Prompt], max_tokens: int | None) -> list[Request]:
        sampling, requests = self._plan.sampling, self._session.requests
        numbers = [self._source.submit(prompt, sampling, max_tokens) for prompt in prompts]
        for prompt, number in zip(prompts, numbers, strict=True):
            self._wait_for_end(number)
            ended = requests[number].ended
            if ended and ended.reason not in ("stop", "length"):
                raise EngineFailed(prompt)
            self.answered += 1
        return [requests[number] for number in numbers]

    def trial(self, batch: Batch, repeat: int) -> tuple[Trial, list[Request]]:
        """What the segment gained meanwhile: no prefill, and time that requests share only once."""
        earlier_speed, earlier = self._totals()
        answers = self.answer(batch.prompts, self._plan.max_tokens)
        speed, tally = self._totals()
        if not self._segments():
            raise SpecviewError("The engine gave no tokens.", "Try it with `specview run`.")
        earlier.widen(len(tally.accepted_at))
        trial = Trial(
            self._source.feed.now(),
            self._segments()[-1].id,
            speed.tokens - earlier_speed.tokens,
            round(max(speed.seconds - earlier_speed.seconds, 0.0), 6),
            repeat,
            batch.category,
            self._plan.workload,
            tally.rounds - earlier.rounds,
            tally.drafted - earlier.drafted,
            tally.accepted - earlier.accepted,
            tuple(
                now - then for now, then in zip(tally.accepted_at, earlier.accepted_at, strict=True)
            ),
        )
        return trial, answers

    def _wait_for_end(self, number: int) -> None:
        requests = self._session.requests
        self._waiter.wait_for(
            lambda: self._is_ready() and number in requests and requests[number].ended
        )

    def _is_ready(self) -> bool:
        launch = self._session.launch
        if launch is None or launch.started.launch in self._earlier_launches:
            return False
        if launch.ended:
            raise EngineFailed
        return launch.ready is not None

    def _segments(self) -> list[Segment]:
        launches = self._session.launches.keys() - self._earlier_launches
        return [one for one in self._session.segments.values() if one.started.launch in launches]

    def _totals(self) -> tuple[Speed, Tally]:
        speed, segments = Speed(), self._segments()
        for segment in segments:
            speed.add(segment.stream_speed.tokens, segment.stream_speed.seconds)
        return speed, Tally.total(segment.seen for segment in segments)
