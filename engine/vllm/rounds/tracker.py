"""Turns the probe's messages into events, for our requests and for other clients'."""

import asyncio
import math
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from specview.engine.live.feed import Feed
from specview.engine.live.requests import Ending
from specview.engine.vllm.client.completions import Choice, ending_for
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm.rounds.channel import Pairing
from specview.engine.vllm.rounds.estimator import RoundEstimator
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.inputs.prompts.body import is_idle
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt, Sampling


@dataclass(slots=True, eq=False)
class TrackedRequest:
    """A request as one engine sees it."""

    transcript: Transcript
    name: str = ""  # ours, in the API; empty for another client's
    stops: tuple[str, ...] = ()
    seen: bool = False
    reason: Ending | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    last_round: float | None = None  # on the probe's clock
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
        self.has_seen_own_request = False
        self._clock_offset = math.inf  # the probe may be on another machine
        self._feed, self._segment = feed, segment
        self._prefix = f"specview{secrets.token_hex(6)}x"
        self._our_name = re.compile(rf"(?:chat)?cmpl-({self._prefix}\d+)\b")
        self._names = 0
        self._expected: dict[str, TrackedRequest] = {}
        self._runs: dict[str, TrackedRequest] = {}  # by the engine's id
        self._events: list[ev.Event] = []

    def new_name(self) -> str:
        """A request of this name is not shown, unless it is expected."""
        self._names += 1
        return f"{self._prefix}{self._names}"

    def expect(self, transcript: Transcript) -> TrackedRequest:
        run = TrackedRequest(transcript, self.new_name())
        self._expected[run.name] = run
        return run

    def forget(self, run: TrackedRequest) -> None:
        self._expected.pop(run.name, None)

    def take(self, messages: list[probe.AnyMessage]) -> None:
        for message in messages:
            if isinstance(message, probe.SchedulerReady):
                self.scheduler = message
                self._time_of(message.time)
                self.vocabulary = Vocabulary(message.pieces, message.added, message.special)
            elif isinstance(message, probe.WorkerReady):
                self.worker = message
                self.pairing.expects_drafts = True
            elif isinstance(message, probe.Added | probe.Step | probe.Drafts):
                self.pairing.add(message)
            elif isinstance(message, probe.Load):
                used = min(message.kv_used, 1.0) if message.kv_used > 0 else 0.0
                self._events.append(
                    ev.Load(self._feed.now(), message.running, message.waiting, used)
                )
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
            self.has_seen_own_request = True
            if run := self._expected.get(ours[1]):
                run.seen, self._runs[added.request] = True, run
        elif added.request not in self._runs:
            number, vocabulary = self._feed.new_request(), self.vocabulary
            run = TrackedRequest(
                Transcript(number, _sampling_of(added.body)), stops=_stops_of(added.body)
            )
            self._runs[added.request] = run
            started = ev.RequestStarted(
                self._feed.now(),
                number,
                Prompt(vocabulary.messages_of(added.prompt), body=_in_use(added.body)),
                added.prompt_tokens,
                external=True,
                thinking=vocabulary.opens_thinking(added.prompt),
                prompt_ids=tuple(added.prompt),
                lacks=tuple(added.lacks),
            )
            self._events.append(started)
            if added.earlier:
                self._add_uncounted(run, added.earlier, started.t)

    def _add_uncounted(self, run: TrackedRequest, tokens: list[int], t: float) -> None:
        """Tokens whose rounds were not seen: they belong to the text alone."""
        segment = self._segment_of(run, run.drafted_under)
        estimator = RoundEstimator(run.transcript, self.vocabulary)
        self._events += estimator.rounds_of(Choice(token_ids=tokens), t, segment, k=0)
        run.last_round = run.drafted_under = None

    def _time_of(self, reading: float) -> float:
        """No message comes before it is sent, so the quickest tells how the clocks differ."""
        if not 0 <= reading < 1e11:
            return self._feed.now()
        self._clock_offset = min(self._clock_offset, time.monotonic() - reading)
        return self._feed.at(reading + self._clock_offset)

    def _step(self, step: probe.Step, drafts: probe.Drafts | None) -> None:
        self.steps += 1
        t, k = self._time_of(step.time), step.k
        lags = self.scheduler is not None and self.scheduler.k_lags
        dropped = step.dropped
        for request, tokens in step.missed.items():
            if run := self._open(request):
                self._add_uncounted(run, tokens, t)
        for counted in step.rounds():
            run = self._open(counted.request)
            if run is None:
                dropped += counted.had_slots  # vLLM counts it, and its request has ended here
                continue
            segment = self._segment_of(run, k if run.drafted_under is None else run.drafted_under)
            seconds = None if run.last_round is None else _between(run.last_round, step.time)
            run.last_round, run.drafted_under = step.time, k if lags else None
            round_ = run.transcript.exact(counted, drafts, self.vocabulary, t, segment, seconds)
            self._events.append(round_)
        if dropped:
            self._events.append(ev.Dropped(t, dropped))
        for request, finish_reason in step.ended.items():
            if run := self._runs.pop(request, None):
                run.reason = (
                    "stop" if self._met_a_stop(run, finish_reason) else ending_for(finish_reason)
                )
                run.ended.set()
                if not run.name:
                    self._events.append(ev.RequestEnded(t, run.transcript.request, run.reason))

    def _met_a_stop(self, run: TrackedRequest, finish_reason: str) -> bool:
        """The API server finds stop strings and then aborts, as it does for a client that left."""
        if finish_reason != "abort" or not run.stops:
            return False
        text = self.vocabulary.decode(run.transcript.kept)
        return any(stop in text for stop in run.stops)

    def _open(self, request: str) -> TrackedRequest | None:
        run = self._runs.get(request)
        return run if run and (not run.name or run.name in self._expected) else None

    def _segment_of(self, run: TrackedRequest, k: int | None) -> int:
        """Requests cross to a new k one by one, and each stays in the old segment until then."""
        if run.segment is None or run.segment[0] != k:
            self._flush()  # a new segment is announced at once
            run.segment = (k, self._segment(k, run.transcript.sampling))
        return run.segment[1]


def _between(earlier: float, later: float) -> float:
    return round(later - earlier, 6) if 0 <= later - earlier < 1e11 else 0.0


def _sampling_of(body: dict[str, Any]) -> Sampling:
    """Without the seed, which would give each request a segment of its own."""

    def number(name: str, default: float) -> float:
        value = body.get(name)
        return value if isinstance(value, int | float) and math.isfinite(value) else default

    top_k, penalty = max(int(number("top_k", 0)), 0), number("repetition_penalty", 1.0)
    return Sampling(number("temperature", 0.0), number("top_p", 1.0), None, top_k, penalty)


def _in_use(body: dict[str, Any]) -> dict[str, Any]:
    """Sampling stays even at its usual values: vLLM would fill a gap from the model's config."""
    return {
        key: value
        for key, value in body.items()
        if key in Sampling.__struct_fields__ or not is_idle(key, value)
    }


def _stops_of(body: dict[str, Any]) -> tuple[str, ...]:
    stops = body.get("stop")
    return tuple(map(str, stops)) if isinstance(stops, list) else ()
