"""Turns the probe's messages into events, for our requests and for other clients'."""

import asyncio
import math
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from specview.engine.api.completions import ending_for
from specview.engine.feed import Feed
from specview.engine.requests import Ending
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm.rounds.channel import Pairing
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions import events as ev
from specview.sessions.settings import Sampling


@dataclass(slots=True, eq=False)
class Run:
    """A request as one engine sees it."""

    transcript: Transcript
    name: str = ""  # ours, in the API; empty for another client's
    seen: bool = False
    reason: Ending | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    last_round: float | None = None
    drafted_under: int | None = None  # the k of the draft that its next round verifies
    segment: tuple[int | None, int] | None = None  # that of its last round, behind its k


class Tracker:
    def __init__(self, feed: Feed, segment: Callable[[int | None, Sampling], int]) -> None:
        """`segment` takes the k that a round was drafted under, or None for the launch's."""
        self.vocabulary = Vocabulary()
        self.scheduler: probe.SchedulerReady | None = None
        self.worker: probe.WorkerReady | None = None
        self.pairing = Pairing()
        self.steps = 0
        self._feed, self._segment = feed, segment
        self._prefix = f"specview{secrets.token_hex(6)}x"
        self._our_name = re.compile(rf"cmpl-({self._prefix}\d+)-0")
        self._names = 0
        self._expected: dict[str, Run] = {}
        self._runs: dict[str, Run] = {}  # by the engine's id
        self._events: list[ev.Event] = []

    def new_name(self) -> str:
        """A request of this name is not shown, unless it is expected."""
        self._names += 1
        return f"{self._prefix}{self._names}"

    def expect(self, transcript: Transcript) -> Run:
        run = Run(transcript, self.new_name())
        self._expected[run.name] = run
        return run

    def forget(self, run: Run) -> None:
        self._expected.pop(run.name, None)

    def take(self, messages: list[probe.AnyMessage]) -> None:
        for message in messages:
            if isinstance(message, probe.SchedulerReady):
                self.scheduler = message
                self.vocabulary = Vocabulary(message.pieces, message.added, message.special)
            elif isinstance(message, probe.WorkerReady):
                self.worker = message
            elif not isinstance(message, probe.Fault):
                self.pairing.add(message)
        for due, drafts in self.pairing.ready():
            if isinstance(due, probe.Added):
                self._add(due)
            else:
                self._step(due, drafts)
        self._flush()

    def stop_waiting(self) -> None:
        """For the worker's drafts: rounds go out without them, until it is heard again."""
        self.pairing.expects_drafts = False
        self.take([])

    def end_others(self, reason: Ending) -> None:
        """Other clients' requests, when nothing more will be heard of them."""
        now = self._feed.now()
        others = [run.transcript.request for run in self._runs.values() if not run.name]
        self._runs.clear()
        self._events += [ev.RequestEnded(now, request, reason) for request in others]
        self._flush()

    def _flush(self) -> None:
        events, self._events = self._events, []
        if events:
            self._feed.emit(*events)

    def _add(self, added: probe.Added) -> None:
        if ours := self._our_name.match(added.request):
            if run := self._expected.get(ours[1]):
                run.seen, self._runs[added.request] = True, run
        elif added.request not in self._runs:
            number, vocabulary = self._feed.new_request(), self.vocabulary
            self._runs[added.request] = Run(Transcript(number, _sampling_of(added)))
            started = ev.RequestStarted(
                self._feed.now(),
                number,
                vocabulary.prompt_of(added.prompt),
                added.prompt_tokens,
                external=True,
                thinking=vocabulary.opens_thinking(added.prompt),
            )
            self._events.append(started)

    def _step(self, step: probe.Step, drafts: probe.Drafts | None) -> None:
        self.steps += 1
        t = self._feed.at(step.time) if 0 <= step.time < 1e11 else self._feed.now()
        k = step.k if self.scheduler and self.scheduler.live_k else None
        dropped = step.dropped
        for request, tokens in step.missed.items():
            if run := self._open(request):
                segment = self._segment_of(run, run.drafted_under)
                self._events += run.transcript.estimate(
                    self.vocabulary, tokens, 0, t, segment, None
                )
                run.last_round = run.drafted_under = None
        for counted in step.rounds():
            run = self._open(counted.request)
            if run is None:
                dropped += counted.had_slots  # vLLM counts it, and its request has ended here
                continue
            segment = self._segment_of(run, k if run.drafted_under is None else run.drafted_under)
            seconds = None if run.last_round is None else max(round(t - run.last_round, 6), 0.0)
            run.last_round, run.drafted_under = t, k
            round_ = run.transcript.exact(counted, drafts, self.vocabulary, t, segment, seconds)
            self._events.append(round_)
        if dropped:
            self._events.append(ev.Dropped(t, dropped))
        for request, finish_reason in step.ended.items():
            if run := self._runs.pop(request, None):
                run.reason = ending_for(finish_reason)
                run.ended.set()
                if not run.name:
                    self._events.append(ev.RequestEnded(t, run.transcript.request, run.reason))

    def _open(self, request: str) -> Run | None:
        run = self._runs.get(request)
        return run if run and (not run.name or run.name in self._expected) else None

    def _segment_of(self, run: Run, k: int | None) -> int:
        """Requests cross to a new k one by one, and each stays in the old segment until then."""
        if run.segment is None or run.segment[0] != k:
            self._flush()  # a new segment is announced at once
            run.segment = (k, self._segment(k, run.transcript.sampling))
        return run.segment[1]


def _sampling_of(added: probe.Added) -> Sampling:
    """Without the seed, which would give each request a segment of its own."""
    numbers = (added.temperature, added.top_p, added.repetition_penalty)
    temperature, top_p, penalty = (number if math.isfinite(number) else 0.0 for number in numbers)
    return Sampling(temperature, top_p, None, max(added.top_k, 0), penalty)
