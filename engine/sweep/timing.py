"""Sends a pass's requests to one engine, and times them."""

import secrets
import threading
import time
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from specview.engine.live.feed import ROUNDS_HELD, Feed
from specview.engine.live.source import Source
from specview.engine.live.suspension import SuspensionWatch
from specview.engine.sweep.plan import SweepPlan, cycled
from specview.engine.sweep.steps import Span, decode_steps
from specview.engine.sweep.traffic import arrivals
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.body import without
from specview.sessions.model.events import (
    AnswerTiming,
    DecodeSteps,
    Event,
    GpuSample,
    LogLine,
    Notice,
    Round,
    Trial,
    TrialLatency,
)
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Launch, Session
from specview.sessions.model.settings import Prompt, Setting
from specview.sessions.model.tally import Speed, Tally
from specview.sessions.speed.latency import Distribution
from specview.sessions.speed.measurement import is_drafted_baseline
from specview.sessions.text.escapes import one_line

WARM_UP_TOKENS = 32
STALL_SECONDS = 900.0
_OPEN_LOOP_WARM_UP = 8  # requests at once
_POLL_SECONDS = 0.25
_CAN_WAIT = {Round, LogLine}
_REFUSAL_LENGTH = 400
_COMPILED = " during inference: "  # vllm/utils/jit_monitor.py logs this after each late compile
_LOG_LAG_SECONDS = 0.3  # the log of a vLLM that we started is read four times a second


class Cancelled(Exception):
    """The user has stopped the sweep."""


class EngineFailed(Exception):
    """The engine has gone. The cause is in the source's own error Notice."""


class Untimeable(SpecviewError):
    """This setting cannot be timed, but its engine is sound."""


class RoundTimes:
    """When each of some rounds ended, and how long it took."""

    def __init__(self) -> None:
        self.ends = array("d")
        self.seconds = array("d")

    def extend(self, other: "RoundTimes") -> None:
        self.ends += other.ends
        self.seconds += other.seconds

    def spans(self) -> list[Span]:
        return [(end - seconds, end) for end, seconds in zip(self.ends, self.seconds, strict=True)]


class SessionWaiter:
    """Folds the feed's events into the session, and waits for conditions on it.

    Apart from `cancel`, only the sweep's thread may use it, or read its session.
    """

    def __init__(self, feed: Feed, session: Session, on_fold: Callable[[], None]) -> None:
        self.session = session
        self.cancelled = False
        self.compiles = 0  # that the engine has logged while it served
        # By request, since the caller last emptied it. The session has these too, but packed.
        self.round_times: defaultdict[int, RoundTimes] = defaultdict(RoundTimes)
        self._on_fold = on_fold
        self._inbox: deque[Event] = deque()
        self._wake = threading.Event()
        self._silent_seconds = 0.0
        self.stop_listening = feed.listen(self._hear)

    def cancel(self) -> None:
        self.cancelled = True
        self._wake.set()

    def fold(self) -> None:
        events = [self._inbox.popleft() for _ in range(len(self._inbox))]
        for event in events:
            self.session.apply(event)
            if isinstance(event, Round):
                self._silent_seconds = 0.0
                if event.seconds is not None:
                    times = self.round_times[event.request]
                    times.ends.append(event.t)
                    times.seconds.append(event.seconds)
            elif isinstance(event, LogLine):
                if _COMPILED in event.text:
                    self.compiles += 1
            elif not isinstance(event, GpuSample):
                self._silent_seconds = 0.0
        self._on_fold()

    def wait_for(self, condition: Callable[[], object], *, may_stall: bool = False) -> None:
        """A start may be silent for long, as when it downloads; a running engine may not."""
        self._silent_seconds = 0.0
        self.pause(0)
        while not condition():
            if not may_stall and self._silent_seconds > STALL_SECONDS:
                raise SpecviewError(
                    f"The engine gave no token for {STALL_SECONDS / 60:.0f} minutes.",
                    "Try the setting with `specview run`, and read the engine's log there.",
                )
            began = time.monotonic()
            self.pause(_POLL_SECONDS)
            # Any more than a poll is time for which specview itself was suspended.
            self._silent_seconds += min(time.monotonic() - began, _POLL_SECONDS)

    def pause(self, seconds: float) -> None:
        """Waits for new events, for `seconds` at most, and folds them."""
        self._wake.wait(min(seconds, _POLL_SECONDS))
        self._wake.clear()
        self.fold()
        if self.cancelled:
            raise Cancelled

    def _hear(self, events: Sequence[Event]) -> None:
        self._inbox.extend(events)
        # Waking for every round would take time from the thread that receives them.
        urgent = not _CAN_WAIT.issuperset(map(type, events))
        if (urgent or len(self._inbox) >= ROUNDS_HELD) and not self._wake.is_set():
            self._wake.set()


class TimedLaunch:
    """One launch of an engine, or one running server, and the passes that are timed on it."""

    def __init__(self, plan: SweepPlan, source: Source, waiter: SessionWaiter) -> None:
        self.source = source
        self.answers: list[Request] = []  # the whole ones, since the caller last emptied it
        self.sent = 0  # likewise
        self._plan = plan
        self._waiter = waiter
        self._session = waiter.session
        self._earlier_launches = set(self._session.launches)
        self._number: int | None = None  # of its launch, once that is ready
        self._as_sent: dict[Prompt, Prompt] = {}
        self._copies = Counter[Prompt]()  # sent under this salt
        self._salt = ""
        self._watch = SuspensionWatch()

    @property
    def ready(self) -> bool:
        return self._number is not None

    def start(self) -> None:
        self.source.start()
        self._waiter.wait_for(self._is_ready, may_stall=True)

    def count_tokens(self, prompt: Prompt) -> int | None:
        return len(self._tokenized(prompt).ids) or None

    def warm_up(self, prompts: Sequence[Prompt], concurrency: int | None) -> None:
        """Fills the batch once, so that compiling and first allocations are never timed."""
        known = self._as_sent
        self._as_sent = {prompt: known.get(prompt) or self._tokenized(prompt) for prompt in prompts}
        size = concurrency or _OPEN_LOOP_WARM_UP
        notices = len(self._session.notices)
        for start in range(0, len(prompts), size):
            self._change_salt()
            batch = cycled(prompts[start : start + size], size)
            requests = self._ask([(None, prompt) for prompt in batch], brief=True)
            if any(map(_is_whole, requests)):
                self._wait_for_the_log()
                return
        raise self._all_refused(notices)

    def timed_pass(
        self,
        setting: Setting,
        repeat: int,
        batches: dict[str | None, list[Prompt]],
        numbers: dict[Prompt, int],
    ) -> list[Trial]:
        """Gives a trial for each batch, which says so if the pass was disturbed.

        `numbers` names the prompts that get refused.
        """
        notices = len(self._session.notices)
        compiles = self._waiter.compiles
        self._change_salt()
        with self._watch.watching() as suspension:
            trials = [self._trial(setting, repeat, *batch, numbers) for batch in batches.items()]
        self._wait_for_the_log()
        if suspension.seconds:
            return [replace(trial, disturbed="suspended") for trial in trials]
        if self._waiter.compiles > compiles:
            return [replace(trial, disturbed="compiled") for trial in trials]
        if not self.answers:
            raise self._all_refused(notices)
        if not any(trial.tokens and trial.seconds for trial in trials):
            if any(answer.tokens > 1 for answer in self.answers):
                raise Untimeable(
                    "Every answer arrived in one piece, so its decoding could not be timed.",
                    "Raise --max-tokens, and check that no proxy buffers the stream and that "
                    "this machine is otherwise idle.",
                )
            raise Untimeable(
                "Every answer ended with its first token, so there was nothing to time.",
                "Raise --max-tokens, or use prompts that have longer answers.",
            )
        return trials

    @property
    def is_drafting_baseline(self) -> bool:
        return any(is_drafted_baseline(self._session, segment) for segment in self._segments())

    def _wait_for_the_log(self) -> None:
        """Makes sure that a compile is laid to the pass in which it happened, not to the next."""
        if self._plan.backend.serves and not self._plan.servers:
            deadline = time.monotonic() + _LOG_LAG_SECONDS
            while (left := deadline - time.monotonic()) > 0:
                self._waiter.pause(left)

    def _tokenized(self, prompt: Prompt) -> Prompt:
        """Tokenizes a prompt beforehand, so that no timed request includes that call."""
        self._waiter.pause(0)
        self._is_ready()
        return prompt if prompt.ids else replace(prompt, ids=self.source.tokenize(prompt))

    def _trial(
        self,
        setting: Setting,
        repeat: int,
        category: str | None,
        prompts: Sequence[Prompt],
        numbers: dict[Prompt, int],
    ) -> Trial:
        """Sends one batch of prompts, and returns what the engine's totals gained meanwhile."""
        feed = self.source.feed
        rate = setting.load.request_rate
        earlier_speed, earlier = self._totals()
        earlier_cache = self.source.cache
        notices = len(self._session.notices)
        self._waiter.round_times.clear()
        began = feed.now()
        schedule: Sequence[tuple[float | None, Prompt]] = [(None, prompt) for prompt in prompts]
        if rate:
            began += self.source.lead_seconds
            timed = arrivals(prompts, rate, self._plan.sampling.seed or 0)
            schedule = [(began + after, prompt) for after, prompt in timed]
        requests = self._ask(schedule)
        whole, refused = [], []
        for (due, prompt), request in zip(schedule, requests, strict=True):
            if _is_whole(request):
                arrived = request.outline.t if due is None else due
                whole.append((arrived, request))
            else:
                refused.append(numbers[prompt])
        cache = self.source.cache
        preemptions = _growth(earlier_cache.preemptions, cache.preemptions)
        round_times = RoundTimes()
        for _, request in whole:
            round_times.extend(self._waiter.round_times[request.id])
        latency = TrialLatency(
            tuple(_answered(request, arrived, began) for arrived, request in whole),
            _inter_token_latencies(round_times),
            tuple(refused),
            self._refusal(notices) if refused else "",
            _lateness_p99(whole) if rate and self._plan.backend.serves else None,
            cache.tokens,
            preemptions,
            sum(request.outline.prompt_tokens or 0 for _, request in whole) or None,
            _growth(earlier_cache.prefix_hits, cache.prefix_hits),
            _steps_of(whole, round_times, preemptions or 0),
        )
        speed, tally = self._totals()
        tokens = speed.tokens - earlier_speed.tokens
        seconds = speed.seconds - earlier_speed.seconds
        if rate:  # arrivals fix the tokens a second of all answers, so each one's own speed counts
            tokens = sum(request.speed.tokens for _, request in whole)
            seconds = sum(request.speed.seconds for _, request in whole)
        earlier.widen(len(tally.accepted_at))
        return Trial(
            feed.now(),
            self._segments()[-1].id,
            tokens,
            round(max(seconds, 0.0), 6),
            repeat,
            category,
            self._plan.workloads[setting.given_variant],
            tally.rounds - earlier.rounds,
            tally.drafted - earlier.drafted,
            tally.accepted - earlier.accepted,
            tuple(
                now - then for now, then in zip(tally.accepted_at, earlier.accepted_at, strict=True)
            ),
            waits=latency,
        )

    def _ask(
        self, schedule: Sequence[tuple[float | None, Prompt]], *, brief: bool = False
    ) -> list[Request]:
        """Sends each prompt at its time, or at once, and waits for them all."""
        source = self.source
        numbers = []
        for due, prompt in schedule:
            sent = self._salted(prompt)
            limit = self._plan.max_tokens
            if brief:
                limit = min(limit or prompt.max_tokens or WARM_UP_TOKENS, WARM_UP_TOKENS)
                sent = without(sent, ["min_tokens"])
            if due is None:
                numbers.append(source.submit(sent, self._plan.sampling, limit))
            else:
                while (early := due - source.feed.now()) > source.lead_seconds:
                    self._waiter.pause(early - source.lead_seconds)
                    self._is_ready()
                at = source.feed.monotonic(due)
                numbers.append(source.submit_at(at, sent, self._plan.sampling, limit))
            self.sent += 1
        requests = []
        for number in numbers:
            self._waiter.wait_for(partial(self._has_ended, number))
            request = self._session.requests[number]
            requests.append(request)
            if _is_whole(request):
                self.answers.append(request)
        if not all(map(_is_whole, requests)):  # a dying engine ends its requests before its launch
            deadline = time.monotonic() + _POLL_SECONDS
            self._waiter.wait_for(lambda: self._is_ready() and time.monotonic() > deadline)
        return requests

    def _change_salt(self) -> None:
        """Keeps what was sent so far out of the prefix cache of the requests to come."""
        self._copies = Counter()
        self._salt = secrets.token_hex(16)

    def _salted(self, prompt: Prompt) -> Prompt:
        """A pass's prompts share their beginnings in the prefix cache, but not with a copy."""
        sent = self._as_sent[prompt]
        if not self._plan.backend.serves:
            return sent
        self._copies[prompt] += 1
        return replace(
            sent, body=sent.body | {"cache_salt": f"{self._salt}-{self._copies[prompt]}"}
        )

    def _all_refused(self, first_notice: int) -> Untimeable:
        cause = self._first_error(first_notice)
        message = f"Every request was refused. {cause.message}"
        return Untimeable(message, cause.next_step, cause.detail)

    def _refusal(self, first_notice: int) -> str:
        cause = self._first_error(first_notice)
        return one_line(f"{cause.message} {cause.detail or cause.next_step}", _REFUSAL_LENGTH)

    def _first_error(self, first_notice: int) -> Notice:
        for notice in self._session.notices[first_notice:]:
            if notice.level == "error":
                return notice
        return Notice(0, "error", "The engine gave no token, and no reason.")

    def _has_ended(self, number: int) -> bool:
        request = self._session.requests.get(number)
        return self._is_ready() and bool(request and request.ended)

    def _is_ready(self) -> bool:
        """Whether the launch serves. Raises EngineFailed once it has ended."""
        session = self._session
        launch: Launch | None = session.launches[self._number] if self._number else session.launch
        if launch is None or launch.started.launch in self._earlier_launches:
            return False
        if launch.ended:
            raise EngineFailed
        if launch.ready:
            self._number = launch.started.launch
        return self.ready

    def _segments(self) -> list[Segment]:
        segments = self._session.segments.values()
        return [segment for segment in segments if segment.started.launch == self._number]

    def _totals(self) -> tuple[Speed, Tally]:
        """Sums the launch's decoding. Prefill is left out, and shared time counts once."""
        speed = Speed()
        segments = self._segments()
        for segment in segments:
            speed.add(segment.stream_speed.tokens, segment.stream_speed.seconds)
        return speed, Tally.total(segment.seen for segment in segments)


def _is_whole(request: Request) -> bool:
    return bool(request.rounds and request.ended and request.ended.reason in ("stop", "length"))


def _answered(request: Request, arrived: float, began: float) -> AnswerTiming:
    times = (arrived - began, request.rounds[0].t - arrived, request.rounds[-1].t - arrived)
    since_start, first, last = (round(max(seconds, 0.0), 6) for seconds in times)
    return AnswerTiming(since_start, first, last, request.tokens)


def _growth(before: int | None, now: int | None) -> int | None:
    return None if now is None else max(now - (before or 0), 0)


def _steps_of(
    answers: Sequence[tuple[float, Request]], round_times: RoundTimes, preemptions: int
) -> DecodeSteps:
    prefills, decodes = [], []
    for arrived, request in answers:
        first_token = request.rounds[0].t
        prefills.append((arrived, first_token))
        decodes.append((first_token, request.rounds[-1].t))
    return decode_steps(prefills, decodes, round_times.spans(), preemptions)


def _inter_token_latencies(round_times: RoundTimes) -> tuple[tuple[float, int], ...]:
    """Each latency to three significant figures, with how many rounds had it, in order."""
    rounded = Counter[float]()
    for seconds, count in Counter(round_times.seconds).items():
        if seconds:
            rounded[float(f"{seconds:.3g}")] += count
    return tuple(sorted(rounded.items()))


def _lateness_p99(sent: Sequence[tuple[float, Request]]) -> float | None:
    delays = Counter(round(max(request.outline.t - due, 0.0), 5) for due, request in sent)
    return Distribution(delays).percentile(99)
