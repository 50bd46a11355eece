"""Sends a pass's requests to one engine, and times them."""

import operator
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from specview.engine.live.source import Source
from specview.engine.live.suspension import SuspensionWatch
from specview.engine.sweep.plan import SweepPlan, cycled
from specview.engine.sweep.steps import decode_steps
from specview.engine.sweep.traffic import arrivals
from specview.engine.sweep.waiter import POLL_SECONDS, RoundTimes, SessionWaiter
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts.body import without
from specview.sessions.model.events import (
    AnswerTiming,
    DecodeSteps,
    Notice,
    Trial,
    TrialLatency,
)
from specview.sessions.model.request import Request
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Launch
from specview.sessions.model.settings import Prompt, Setting
from specview.sessions.model.tally import Speed, Tally
from specview.sessions.speed.latency import Distribution
from specview.sessions.speed.measurement import is_drafted_baseline
from specview.sessions.text.escapes import one_line

WARM_UP_TOKENS = 32
_OPEN_LOOP_WARM_UP = 8  # requests at once
_REFUSAL_LENGTH = 400
_LOG_LAG_SECONDS = 0.3  # the log of a vLLM that we started is read four times a second


class EngineFailed(Exception):
    """The engine has gone. The cause is in the source's own error Notice."""


class Untimeable(SpecviewError):
    """This setting cannot be timed, but its engine is sound."""


class _WholeAnswer(NamedTuple):
    arrived: float  # when its request was due, or else when it was sent
    request: Request


class TimedLaunch:
    """One launch of an engine, or one running server, and the passes that are timed on it."""

    def __init__(self, plan: SweepPlan, source: Source, waiter: SessionWaiter) -> None:
        self.source = source
        self.answers: list[Request] = []  # the whole ones, since the caller last emptied it
        self.sent = 0  # how many requests, since the caller last reset it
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
        tokenized_before = self._as_sent
        self._as_sent = {}
        for prompt in prompts:
            self._as_sent[prompt] = tokenized_before.get(prompt) or self._tokenized(prompt)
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
        """Makes sure that a compile is blamed on the pass in which it happened, not to the next."""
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
        earlier_speed, earlier_tally = self._totals()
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
        whole: list[_WholeAnswer] = []
        refused = []
        for (due, prompt), request in zip(schedule, requests, strict=True):
            if _is_whole(request):
                arrived = request.outline.t if due is None else due
                whole.append(_WholeAnswer(arrived, request))
            else:
                refused.append(numbers[prompt])
        cache = self.source.cache
        preemptions = _growth(earlier_cache.preemptions, cache.preemptions)
        round_times = RoundTimes()
        for _, request in whole:
            round_times.extend(self._waiter.round_times[request.id])
        latency = TrialLatency(
            tuple(_timing_of(request, arrived, began) for arrived, request in whole),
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
        earlier_tally.widen(len(tally.accepted_at))
        accepted_at = map(operator.sub, tally.accepted_at, earlier_tally.accepted_at)
        return Trial(
            feed.now(),
            self._segments()[-1].id,
            tokens,
            round(max(seconds, 0.0), 6),
            repeat,
            category,
            self._plan.workloads[setting.given_variant],
            tally.rounds - earlier_tally.rounds,
            tally.drafted - earlier_tally.drafted,
            tally.accepted - earlier_tally.accepted,
            tuple(accepted_at),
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
            deadline = time.monotonic() + POLL_SECONDS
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


def _timing_of(request: Request, arrived: float, began: float) -> AnswerTiming:
    times = (arrived - began, request.rounds[0].t - arrived, request.rounds[-1].t - arrived)
    since_start, first, last = (round(max(seconds, 0.0), 6) for seconds in times)
    return AnswerTiming(since_start, first, last, request.tokens)


def _growth(before: int | None, now: int | None) -> int | None:
    return None if now is None else max(now - (before or 0), 0)


def _steps_of(
    answers: Sequence[_WholeAnswer], round_times: RoundTimes, preemptions: int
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


def _lateness_p99(answers: Sequence[_WholeAnswer]) -> float | None:
    delays = Counter(round(max(request.outline.t - due, 0.0), 5) for due, request in answers)
    return Distribution(delays).percentile(99)
