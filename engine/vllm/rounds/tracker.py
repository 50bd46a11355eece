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
from specview.engine.live.race_scorer import RaceScorer
from specview.engine.live.requests import Ending
from specview.engine.vllm.client.completions import CompletionChoice, ending_for
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm.rounds.estimator import RoundEstimator
from specview.engine.vllm.rounds.pairing import DraftPairing
from specview.engine.vllm.rounds.transcript import Transcript
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.sessions.inputs.prompts.body import is_neutral
from specview.sessions.model import events as ev
from specview.sessions.model.conversations import Conversations
from specview.sessions.model.kinds import kind_answered, kind_asked
from specview.sessions.model.server_ids import client_id
from specview.sessions.model.settings import Prompt, Sampling

_MAX_CLOCK_SECONDS = 1e11  # a time beyond this comes from a damaged message


@dataclass(slots=True, eq=False)
class TrackedRequest:
    """A request in one engine: specview's own, or another client's."""

    transcript: Transcript
    name: str = ""  # the request_id that specview gave it; empty for another client's
    stops: tuple[str, ...] = ()
    undecided: Prompt | None = None  # another client's fields, if its answer will tell its kind
    seen: bool = False  # whether the probe has reported its arrival
    reason: Ending | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    last_round_time: float | None = None  # on the probe's clock
    drafted_under: int | None = None  # the k of the draft that its next round verifies
    segment: tuple[int | None, int] | None = None  # the k and the segment of its last round


class RoundTracker:
    """Follows the requests of one engine, and emits their starts, rounds and ends in order."""

    def __init__(self, feed: Feed, segment: Callable[[int | None, Sampling], int]) -> None:
        """`segment` gives the segment for a round's k. A k of None means the k in force."""
        self.vocabulary = Vocabulary()
        self.scheduler: probe.SchedulerReady | None = None
        self.worker: probe.WorkerReady | None = None
        self.pairing = DraftPairing()
        self.steps = 0
        self.has_seen_own_request = False
        # It is called with the resident's number at each switch, before that drafter's first round.
        self.on_switch: Callable[[int], None] = lambda resident: None
        self.last_raced: list[list[int]] = []  # each resident's draft, for some request
        self._resident: int | None = None
        self._race: RaceScorer | None = None
        self._clock_offset = math.inf  # the probe may be on another machine
        self._feed = feed
        self._segment = segment
        self._prefix = f"specview{secrets.token_hex(6)}x"
        self._own_name = re.compile(rf"(?:chat)?cmpl-({self._prefix}\d+)\b")
        self._names_made = 0
        self._expected: dict[str, TrackedRequest] = {}  # specview's own, by name
        self._requests: dict[str, TrackedRequest] = {}  # by the engine's id
        self._conversations = Conversations()  # of other clients
        self._events: list[ev.Event] = []

    def new_name(self) -> str:
        """Makes a request_id of specview's own. Such a request is hidden unless it is expected."""
        self._names_made += 1
        return f"{self._prefix}{self._names_made}"

    def expect(self, transcript: Transcript) -> TrackedRequest:
        tracked = TrackedRequest(transcript, self.new_name())
        self._expected[tracked.name] = tracked
        if self._race:
            self._race.resume(transcript.request, len(transcript.kept))
        return tracked

    def forget(self, tracked: TrackedRequest) -> None:
        self._expected.pop(tracked.name, None)
        if self._race:  # drafts that are still undecided stay so
            self._race.end(self._feed.now(), tracked.transcript.request)

    def score_race(self) -> None:
        """From now on, emits the residents' drafts as each answer decides them."""
        self._race = RaceScorer(lambda token: self.vocabulary.text_of(token))
        for tracked in self._requests.values():
            self._race.resume(tracked.transcript.request, len(tracked.transcript.kept))

    def take(self, messages: list[probe.AnyMessage]) -> None:
        for message in messages:
            if isinstance(message, probe.SchedulerReady):
                self.scheduler = message
                self._time_of(message.time)  # a first estimate of the clocks' offset
                self.vocabulary = Vocabulary(message.pieces, message.added, message.special)
            elif isinstance(message, probe.WorkerReady):
                self.worker = message
                self.pairing.expects_drafts = True
            elif isinstance(message, probe.RequestAdded | probe.SchedulerStep | probe.Drafts):
                self.pairing.add(message)
            elif isinstance(message, probe.SchedulerLoad):
                self._add_load(message)
        for paired, drafts in self.pairing.ready():
            if isinstance(paired, probe.RequestAdded):
                self._add_request(paired)
            else:
                self._add_step(paired, drafts)
        self._flush()

    def stop_waiting(self) -> None:
        """Emits rounds without the worker's drafts, until the worker is heard from again."""
        self.pairing.expects_drafts = False
        self.take([])

    def end_others(self, reason: Ending) -> None:
        """Ends other clients' requests, because nothing more will be heard of them."""
        now = self._feed.now()
        for tracked in self._requests.values():
            if not tracked.name:
                self._add_ending(tracked, reason, now)
        self._requests.clear()
        self._flush()

    def _flush(self) -> None:
        events, self._events = self._events, []
        if events:
            self._feed.emit(*events)

    def _add_load(self, load: probe.SchedulerLoad) -> None:
        kv_used = min(load.kv_used, 1.0) if load.kv_used > 0 else 0.0  # NaN becomes 0 too
        self._events.append(ev.Load(self._feed.now(), load.running, load.waiting, kv_used))

    def _add_request(self, added: probe.RequestAdded) -> None:
        own_name = self._own_name.match(added.request)
        if own_name:
            self.has_seen_own_request = True
            tracked = self._expected.get(own_name[1])
            if tracked:
                tracked.seen = True
                self._requests[added.request] = tracked
        elif added.request not in self._requests:
            self._add_other_clients_request(added)

    def _add_other_clients_request(self, added: probe.RequestAdded) -> None:
        transcript = Transcript(self._feed.new_request(), _sampling_of(added.body))
        tracked = TrackedRequest(transcript, stops=_stops_of(added.body))
        self._requests[added.request] = tracked
        prompt = Prompt(self.vocabulary.messages_of(added.prompt), body=_fields_in_use(added.body))
        kind = kind_asked(prompt)
        if kind is None:
            tracked.undecided = Prompt(body=prompt.body)
        request = transcript.request
        answer_starts = self.vocabulary.answer_starts(added.prompt)
        if answer_starts:
            conversation = self._conversations.of_ids(request, added.prompt, answer_starts)
        else:
            conversation = self._conversations.of_messages(request, prompt.messages)
        started = ev.RequestStarted(
            self._feed.now(),
            request,
            prompt,
            added.prompt_tokens,
            external=True,
            thinking=self.vocabulary.opens_thinking(added.prompt),
            prompt_ids=tuple(added.prompt),
            lacks=tuple(added.lacks),
            id=client_id(added.request),
            kind=kind,
            turn=len(answer_starts) or None,
            conversation=conversation,
        )
        self._events.append(started)
        if added.earlier:
            self._add_uncounted(tracked, added.earlier, started.t)

    def _add_uncounted(self, tracked: TrackedRequest, tokens: list[int], t: float) -> None:
        """Adds tokens whose rounds were not seen. They count as text, and not as acceptance."""
        segment = self._segment_of(tracked, tracked.drafted_under)
        estimator = RoundEstimator(tracked.transcript, self.vocabulary)
        for round_ in estimator.rounds_of(CompletionChoice(token_ids=tokens), t, segment, k=0):
            self._queue_round(round_)
        tracked.last_round_time = None
        tracked.drafted_under = None

    def _time_of(self, probe_time: float) -> float:
        """Converts a time on the probe's clock to the recording's.

        No message arrives before it is sent, so the quickest one gives the clocks' offset.
        """
        if not 0 <= probe_time < _MAX_CLOCK_SECONDS:
            return self._feed.now()
        self._clock_offset = min(self._clock_offset, time.monotonic() - probe_time)
        return self._feed.at(probe_time + self._clock_offset)

    def _add_step(self, step: probe.SchedulerStep, drafts: probe.Drafts | None) -> None:
        self.steps += 1
        t = self._time_of(step.time)
        for request, tokens in step.missed.items():
            if tracked := self._open_request(request):
                self._add_uncounted(tracked, tokens, t)
        if step.resident is not None and step.resident != self._resident:
            self._switch_to(step.resident)
        if drafts and drafts.raced:
            self.last_raced = drafts.raced[0]
        dropped = step.dropped
        for counted in step.rounds():
            if tracked := self._open_request(counted.request):
                self._add_round(tracked, counted, step, drafts, t)
            elif counted.had_slots:  # vLLM counts this round, but its request has ended here
                dropped += 1
        if dropped:
            self._events.append(ev.Dropped(t, dropped))
        for request, finish_reason in step.ended.items():
            if tracked := self._requests.pop(request, None):
                self._end(tracked, finish_reason, t)

    def _add_round(
        self,
        tracked: TrackedRequest,
        counted: probe.CountedRound,
        step: probe.SchedulerStep,
        drafts: probe.Drafts | None,
        t: float,
    ) -> None:
        k = step.k if tracked.drafted_under is None else tracked.drafted_under
        segment = self._segment_of(tracked, k)
        seconds = _seconds_between(tracked.last_round_time, step.time)
        tracked.last_round_time = step.time
        if self.scheduler and self.scheduler.k_lags:  # this step drafts for the next round
            tracked.drafted_under = step.k
        round_ = tracked.transcript.exact_round(
            counted, drafts, self.vocabulary, t, segment, seconds
        )
        self._queue_round(round_)
        if self._race and drafts and counted.place < len(drafts.raced):
            raced = drafts.raced[counted.place]
            self._race.add_drafts(round_.request, [_without_padding(draft) for draft in raced])

    def _queue_round(self, round_: ev.Round) -> None:
        self._events.append(round_)
        if self._race:
            self._events += self._race.add_round(round_)

    def _switch_to(self, resident: int) -> None:
        """Every open request prefills again, so its next round verifies no earlier draft."""
        self._resident = resident
        self.on_switch(resident)
        for tracked in self._requests.values():
            tracked.segment = None
            tracked.drafted_under = None
            tracked.last_round_time = None

    def _end(self, tracked: TrackedRequest, finish_reason: str, t: float) -> None:
        # The API server aborts a request when it finds a stop string, as when a client leaves.
        if finish_reason == "abort" and self._has_stop_string(tracked):
            tracked.reason = "stop"
        else:
            tracked.reason = ending_for(finish_reason)
        tracked.ended.set()
        if self._race:
            self._events += self._race.end(t, tracked.transcript.request)
        if not tracked.name:
            self._add_ending(tracked, tracked.reason, t)

    def _add_ending(self, tracked: TrackedRequest, reason: Ending, t: float) -> None:
        """Ends another client's request. Its kind is recorded, since its text may not be."""
        kind = None
        if tracked.undecided and self.vocabulary and tracked.transcript.kept:
            kind = kind_answered(tracked.undecided, self.vocabulary.decode(tracked.transcript.kept))
        self._events.append(ev.RequestEnded(t, tracked.transcript.request, reason, kind))

    def _has_stop_string(self, tracked: TrackedRequest) -> bool:
        if not tracked.stops:
            return False
        text = self.vocabulary.decode(tracked.transcript.kept)
        return any(stop in text for stop in tracked.stops)

    def _open_request(self, engine_id: str) -> TrackedRequest | None:
        """The request with this id, unless it is specview's own and has been forgotten."""
        tracked = self._requests.get(engine_id)
        if tracked and tracked.name and tracked.name not in self._expected:
            return None
        return tracked

    def _segment_of(self, tracked: TrackedRequest, k: int | None) -> int:
        """Requests move to a new k one by one, and each stays in the old segment until it does."""
        if tracked.segment is None or tracked.segment[0] != k:
            self._flush()  # a new segment is emitted at once, so earlier rounds must go first
            tracked.segment = (k, self._segment(k, tracked.transcript.sampling))
        return tracked.segment[1]


def _without_padding(draft: list[int]) -> list[int]:
    return [token for token in draft if token >= 0]


def _seconds_between(earlier: float | None, later: float) -> float | None:
    if earlier is None:
        return None
    seconds = later - earlier
    return round(seconds, 6) if 0 <= seconds < _MAX_CLOCK_SECONDS else 0.0


def _sampling_of(body: dict[str, Any]) -> Sampling:
    """The sampling without its seed, which would give each request a segment of its own."""

    def number(name: str, default: float) -> float:
        value = body.get(name)
        return value if isinstance(value, int | float) and math.isfinite(value) else default

    return Sampling(
        temperature=number("temperature", 0.0),
        top_p=number("top_p", 1.0),
        top_k=max(int(number("top_k", 0)), 0),
        repetition_penalty=number("repetition_penalty", 1.0),
    )


def _fields_in_use(body: dict[str, Any]) -> dict[str, Any]:
    """Drops fields that do nothing. Sampling stays, or vLLM would use the model's defaults."""
    return {
        key: value
        for key, value in body.items()
        if key in Sampling.__struct_fields__ or not is_neutral(key, value)
    }


def _stops_of(body: dict[str, Any]) -> tuple[str, ...]:
    stops = body.get("stop")
    return tuple(map(str, stops)) if isinstance(stops, list) else ()
