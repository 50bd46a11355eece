"""The rounds made under one configuration."""

import copy
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple, Self, TypeVar

from msgspec.structs import replace

from specview.sessions.model.events import AnswerTotals, Counts, Round, SegmentStarted, Trial
from specview.sessions.model.history import History
from specview.sessions.model.settings import MIXED_SAMPLING, UNKNOWN_SAMPLING, Drafting, Prompt
from specview.sessions.model.spool import Spool, SpooledList, pack_tuple, tuple_unpacker
from specview.sessions.model.tally import Speed, Tally, ratio

_ANSWERS_SAMPLED = 400  # enough to judge how much answers differ, and keeps a frame's cost flat
T = TypeVar("T")

WINDOW_SECONDS = 1.0


@dataclass(slots=True)
class Window:
    """About a second of rounds, or one Counts event."""

    start: float
    end: float
    tally: Tally = field(default_factory=Tally)
    speed: Speed = field(default_factory=Speed)

    def copy(self) -> "Window":
        return Window(self.start, self.end, self.tally.copy(), self.speed.copy())


_tally_values = attrgetter(*(column.name for column in fields(Tally)))
_TALLY_TYPES = [column.type for column in fields(Tally)]
_unpack_window = tuple_unpacker(float, float, int, float, *_TALLY_TYPES)
_unpack_answer = tuple_unpacker(int, *_TALLY_TYPES)
_OBJECTS_IN_MEMORY = 768  # more windows or answers than the screen and the findings read together


class _SpooledWindows(SpooledList[Window]):
    __slots__ = ()
    OBJECTS_KEPT = _OBJECTS_IN_MEMORY

    def pack(self, item: Window) -> bytes:
        span = (item.start, item.end, item.speed.tokens, item.speed.seconds)
        return pack_tuple((*span, *_tally_values(item.tally)))

    def unpack(self, packed: bytes) -> Window:
        start, end, tokens, seconds, *tally = _unpack_window(packed)
        return Window(start, end, Tally(*tally), Speed(tokens, seconds))


class _SpooledAnswers(SpooledList[tuple[int, Tally]]):
    """The tally of each ended answer, with the id of its request."""

    __slots__ = ()
    OBJECTS_KEPT = _OBJECTS_IN_MEMORY

    def pack(self, item: tuple[int, Tally]) -> bytes:
        return pack_tuple((item[0], *_tally_values(item[1])))

    def unpack(self, packed: bytes) -> tuple[int, Tally]:
        request, *tally = _unpack_answer(packed)
        return request, Tally(*tally)


class TimedTallies(NamedTuple):
    """What a segment's trials cover: neither the warm-up nor a pass that was cut short."""

    tally: Tally
    answers: dict[int, Tally]  # by request; empty where only counts are known


class TimedStretch(NamedTuple):
    """The rounds between two decode steps that were timed with no drafter."""

    tokens: int
    seconds: float  # to draft and verify them
    step_seconds: float  # of the decode step that followed


class Segment:
    """The totals of the rounds that one launch made under one drafting, sampling and load."""

    def __init__(
        self, started: SegmentStarted, spool: Spool | None = None, for_timing: bool = False
    ) -> None:
        """A segment outside any session has a spool of its own."""
        spool = spool or Spool()
        self.started = started
        self.id = started.segment
        self.for_timing = for_timing  # its launch serves nothing but a warm-up and timed passes
        self.sampling_label = started.sampling.label if started.sampling else UNKNOWN_SAMPLING
        self.revision = 0  # grows with every change
        self._settled = Tally()  # of the Counts and the answers that have ended
        self._seen_at: tuple[int, Tally] | None = None  # the last `seen`, with its revision
        self.all_rounds = 0  # with or without a draft
        self.tokens = 0  # kept by those rounds
        self.stream_speed = Speed()
        self.counter_speed = Speed()
        self.draft_seconds = 0.0
        self.verify_seconds = 0.0
        self._timed_tokens = 0  # kept by the rounds that those seconds cover
        self.trials: History[Trial] = History()
        self.stretches: History[TimedStretch] = History()
        self._at_decode_step: tuple[int, float] | None = None  # the tokens and seconds until then
        self.closed_windows: History[Window] = History(partial(_SpooledWindows, spool))
        self._window: Window | None = None
        self._ended_answers: History[tuple[int, Tally]] = History(partial(_SpooledAnswers, spool))
        self._open_answers: dict[int, Tally] = {}
        self._answers_at_last_trial = 0
        self._conversation_of: dict[int, int] = {}  # by request, for the newest ended answers

    @property
    def drafting(self) -> Drafting:
        return self.started.drafting

    @property
    def label(self) -> str:
        started = self.started
        words = [started.replica, started.variant, self.drafting.label]
        if started.sampling and started.sampling.temperature:
            words.append(started.sampling.label)
        parts = [" ".join(filter(None, words))]
        if started.request_rate:
            parts.append(started.load.traffic_label)
        if started.context:
            parts.append(started.load.context_label)
        return ", ".join(parts)

    @property
    def seen(self) -> Tally:
        """The acceptance of everything, even a sweep's warm-up.

        It is added up when it is read, since rounds come far more often than frames.
        """
        if self._seen_at is None or self._seen_at[0] != self.revision:
            total = Tally.total([self._settled, *self.running_answers().values()])
            self._seen_at = self.revision, total
        return self._seen_at[1]

    @property
    def tally(self) -> Tally:
        """The counts behind every figure of acceptance: the trials', else all that was seen."""
        return self.timed.tally if self.timed else self.seen

    @property
    def timed(self) -> TimedTallies | None:
        """What the trials cover, or None if there is no trial with a draft."""
        return self._covered_by_trials

    @cached_property
    def _covered_by_trials(self) -> TimedTallies | None:
        total = Tally.total(map(Tally.of_counts, self.trials))
        if not total.rounds:
            return None
        # The answers behind the trials also tell which positions each round reached.
        answers = {}
        missing = total.rounds
        for request, answer in reversed(self._ended_answers[: self._answers_at_last_trial]):
            if missing > 0:
                answers[request] = answer
                missing -= answer.rounds
        if missing:  # the answers do not add up to the trials
            return TimedTallies(total, {})
        return TimedTallies(Tally.total(answers.values()), answers)

    @property
    def tokens_per_second(self) -> float | None:
        """The speed by the best evidence: timed trials, the server's counters, or the stream."""
        if self.trials:
            tokens = sum(trial.tokens for trial in self.trials)
            return ratio(tokens, sum(trial.seconds for trial in self.trials))
        if self.counter_speed.seconds:
            return self.counter_speed.per_second
        return self.stream_speed.per_second

    @property
    def tokens_and_rounds(self) -> tuple[int, int]:
        """The tokens made, and the rounds that made them, with or without a draft."""
        if self.timed and self.all_rounds:
            tokens = sum(trial.tokens for trial in self.trials)
            # Each round ends in one token of the target's.
            return tokens, max(self.tally.rounds, tokens - self.tally.accepted)
        return self.tokens, self.all_rounds

    @property
    def tokens_per_round(self) -> float | None:
        """Tokens a round. Unlike accepted length, it counts rounds with no draft."""
        return ratio(*self.tokens_and_rounds)

    @property
    def passes(self) -> int:
        """How many times the same prompts were sent."""
        return max(len({trial.repeat for trial in self.trials}), 1)

    def windows(self, last: int | None = None) -> list[Window]:
        """The closed windows, or only the `last` few of them, and then the open one."""
        windows = _newest(self.closed_windows, last)
        if self._window:
            windows.append(self._window)
        return windows

    def answers(self, last: int | None = None) -> list[Tally]:
        """This segment's share of each answer. Empty where only counts are known."""
        if self.timed and self.timed.answers:
            return list(self.timed.answers.values())[:last]
        ended = [answer for _, answer in _newest(self._ended_answers, last)]
        return [*ended, *self.running_answers().values()]

    def independent_samples(self) -> list[Tally]:
        """The newest answers, with the turns of a conversation added up, since they are alike."""
        if self.timed or not self._conversation_of:
            return self.answers(_ANSWERS_SAMPLED)
        conversations: dict[int, Tally] = {}
        for request, answer in _newest(self._ended_answers, _ANSWERS_SAMPLED):
            conversation = self._conversation_of.get(request, request)
            conversations.setdefault(conversation, Tally()).add(answer)
        return [*conversations.values(), *self.running_answers().values()]

    def running_answers(self) -> dict[int, Tally]:
        """This segment's share of each answer that has not ended, by request."""
        return self._open_answers

    def counted_answers(self) -> dict[int, Tally]:
        """The answers that `tally` adds up, by request."""
        if self.timed:
            return self.timed.answers
        return dict(self._ended_answers) | self.running_answers()

    def check_sampling(self, prompt: Prompt) -> bool:
        """Marks the sampling as mixed if the prompt has its own, and returns whether it did.

        A sweep times prompts of several temperatures as one segment.
        """
        sampling = self.started.sampling
        if sampling is None:
            return False
        own = prompt.sampling(sampling)
        same_top_p = own.top_p == sampling.top_p or not sampling.temperature
        if own.temperature == sampling.temperature and same_top_p:
            return False
        self.revision += 1
        self.started = replace(self.started, sampling=None)
        self.sampling_label = MIXED_SAMPLING
        return True

    def add_round(self, round_: Round) -> None:
        self.revision += 1
        t = round_.t
        tokens = round_.kept
        window = self._window
        if window is None or t - window.start >= WINDOW_SECONDS:
            self._close_window()
            window = self._window = Window(t, t)
        window.end = t
        if round_.seconds is not None:
            window.speed.add(tokens, self.stream_speed.add_span(tokens, t - round_.seconds, t))
        if round_.estimated:
            return
        self.all_rounds += 1
        self.tokens += tokens
        if round_.draft_seconds:
            self.draft_seconds += round_.draft_seconds
        if round_.verify_seconds:
            self.verify_seconds += round_.verify_seconds
            self._timed_tokens += tokens
        window.tally.add_round(round_)
        self._add_to_answer(round_)

    def add_totals(self, totals: AnswerTotals) -> None:
        """Adds rounds that were not kept. They all fall in the window of the last one."""
        self.revision += 1
        t = totals.t
        window = self._window
        if window is None or t - window.start >= WINDOW_SECONDS:
            self._close_window()
            window = self._window = Window(t, t)
        window.end = max(window.end, t)
        if totals.seconds:
            tokens = totals.timed_tokens
            window.speed.add(tokens, self.stream_speed.add_span(tokens, t - totals.seconds, t))
        self.all_rounds += totals.all_rounds
        self.tokens += totals.tokens
        window.tally.add(Tally.of_totals(totals))
        self._add_to_answer(totals)

    def _add_to_answer(self, part: Round | AnswerTotals) -> None:
        answer = self._open_answers.get(part.request)
        if answer is None:
            answer = self._open_answers[part.request] = Tally()
        if isinstance(part, Round):
            answer.add_round(part)
        else:
            answer.add(Tally.of_totals(part))

    def add_counts(self, counts: Counts) -> None:
        self.revision += 1
        self._close_window()
        window = Window(counts.t - (counts.seconds or 0), counts.t, Tally.of_counts(counts))
        self._settled.add(window.tally)
        if counts.tokens is not None and counts.seconds:
            window.speed.add(counts.tokens, counts.seconds)
            self.counter_speed.add(counts.tokens, counts.seconds)
        self.closed_windows.append(window)

    def add_answer(self, request: int, tally: Tally, rounds: int, tokens: int) -> None:
        """Adds a whole answer at once, as a what-if does."""
        self.revision += 1
        self._settled.add(tally)
        self.all_rounds += rounds
        self.tokens += tokens
        self._ended_answers.append((request, tally))

    def add_trial(self, trial: Trial) -> None:
        self.revision += 1
        self.trials.append(trial)
        self._answers_at_last_trial = len(self._ended_answers)
        vars(self).pop("_covered_by_trials", None)

    def add_decode_step(self, seconds: float) -> None:
        """Pairs a timed decode step with the rounds since the one before it.

        The rounds before the first are left out, as a warm-up in which the drafter catches up.
        """
        round_seconds = self.draft_seconds + self.verify_seconds
        if self._at_decode_step:
            tokens_before, seconds_before = self._at_decode_step
            stretch = TimedStretch(
                self._timed_tokens - tokens_before, round_seconds - seconds_before, seconds
            )
            if stretch.tokens > 0 and stretch.seconds > 0:
                self.stretches.append(stretch)
        self._at_decode_step = self._timed_tokens, round_seconds

    def end_answer(self, request: int) -> None:
        self.revision += 1
        if answer := self._open_answers.pop(request, None):
            self._settled.add(answer)
            self._ended_answers.append((request, answer))

    def note_conversation(self, request: int, conversation: int) -> None:
        self._conversation_of[request] = conversation
        if len(self._conversation_of) > _ANSWERS_SAMPLED:
            del self._conversation_of[next(iter(self._conversation_of))]

    def fork(self) -> Self:
        fork = copy.copy(self)
        fork._conversation_of = dict(self._conversation_of)
        fork._settled = self._settled.copy()
        fork.stream_speed = self.stream_speed.copy()
        fork.counter_speed = self.counter_speed.copy()
        fork.trials = self.trials.fork()
        fork.stretches = self.stretches.fork()
        fork.closed_windows = self.closed_windows.fork()
        fork._window = self._window.copy() if self._window else None
        fork._ended_answers = self._ended_answers.fork()
        fork._open_answers = {key: tally.copy() for key, tally in self._open_answers.items()}
        return fork

    def _close_window(self) -> None:
        if self._window:
            self.closed_windows.append(self._window)
            self._window = None


def _newest(history: History[T], count: int | None) -> list[T]:
    """The last `count` items, or all of them for None."""
    return history[-count:] if count else history[:]
