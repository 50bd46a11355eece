"""The text that a what-if's row was worked out on. Rows compare only if that is the same."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from specview.sessions.acceptance.intervals import FEWEST_ROUNDS, has_enough_rounds, times_repeated
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.whatif.answers import RecordedAnswer
from specview.sessions.whatif.lower_k import Outcome

FEWEST_TOKENS = FEWEST_ROUNDS  # with no drafter, each token is a round
FEWEST_RECORDED_ROUNDS = 30  # a long draft can cover those tokens in a handful
_LEAST_SHARE = 0.25  # of the whole; a brief trial must not stand for a day's traffic

Spans = tuple[range, ...]  # places in an answer's tokens


@dataclass(frozen=True)
class TextSample:
    """Some answers, whole or in part. Two samples of the same text have the same `identity`."""

    spans: dict[int, Spans]  # by request; empty where the text is not known
    identity: frozenset[Hashable]
    distinct_tokens: int = 0  # an answer that was given again counts once

    @classmethod
    def of_parts(cls, parts: dict[RecordedAnswer, Spans]) -> "TextSample":
        distinct = frozenset((answer.tokens, spans) for answer, spans in parts.items())
        tokens = sum(_tokens_in(spans) for _, spans in distinct)
        return cls({answer.request.id: spans for answer, spans in parts.items()}, distinct, tokens)

    @classmethod
    def of_whole(cls, answers: Iterable[RecordedAnswer]) -> "TextSample":
        return cls.of_parts({answer: (range(len(answer.tokens)),) for answer in answers})

    @property
    def is_too_short(self) -> bool:
        return bool(self.spans) and self.distinct_tokens < FEWEST_TOKENS

    @property
    def tokens(self) -> int:
        return sum(map(_tokens_in, self.spans.values()))


@dataclass(frozen=True)
class RecordedRounds:
    """The rounds of one setting, from which a lower k is estimated."""

    traffic: SettingTraffic
    by_answer: dict[int, list[Outcome]]  # empty where only totals are known
    conversations: dict[int, int]  # of those answers
    sample: TextSample

    @property
    def rounds_needed(self) -> int:
        return FEWEST_RECORDED_ROUNDS if self.sample.spans else FEWEST_ROUNDS

    @property
    def distinct_rounds(self) -> int:
        return self.traffic.tally.rounds // times_repeated(self.traffic.whole)

    @property
    def suffices(self) -> bool:
        return not self.sample.is_too_short and self.distinct_rounds >= self.rounds_needed


def longest_drafts(settings: Iterable[SettingTraffic]) -> list[SettingTraffic]:
    """For each recorded drafter, the setting with the largest k of those that ran long enough."""
    by_drafter: dict[object, list[SettingTraffic]] = {}
    for traffic in settings:
        tally, drafting = traffic.tally, traffic.setting.drafting
        if tally.rounds and tally.rounds_known and tally.positions_known:
            by_drafter.setdefault((drafting.method, drafting.drafter), []).append(traffic)
    return [_longest(settings) for settings in by_drafter.values()]


def recorded_rounds(
    session: Session, traffic: SettingTraffic, answers: Sequence[RecordedAnswer]
) -> RecordedRounds:
    """The setting's rounds, with the text among `answers` that they stand for."""
    by_answer, spans = _read_rounds(session, traffic)
    conversations = {request: session.requests[request].conversation for request in by_answer}
    timed = []
    served = {}
    for answer in answers:
        first = session.segments[answer.request.segments[0]]
        if first.for_timing or first.trials:
            if first.started.context == traffic.setting.load.context:
                timed.append(answer)
        elif answer.request.id in spans:
            served[answer] = spans[answer.request.id]
    if served:
        by_answer = {answer.request.id: by_answer[answer.request.id] for answer in served}
        return RecordedRounds(traffic, by_answer, conversations, TextSample.of_parts(served))
    # Every setting of a sweep gets the same prompts, so any one's answers stand for them all.
    trials = traffic.whole.trials
    if trials and timed:
        return RecordedRounds(traffic, by_answer, conversations, TextSample.of_whole(timed))
    workloads = frozenset((trial.workload, traffic.setting.load.context) for trial in trials)
    unknown_text = TextSample({}, workloads or frozenset([traffic]))
    return RecordedRounds(traffic, by_answer, conversations, unknown_text)


def sample_to_rank(everything: TextSample, sources: Sequence[RecordedRounds]) -> TextSample:
    """The text over which rows are ranked. `everything` is all that a replay could cover.

    A replay can be held to any text, but an estimate knows only the rounds that were recorded.
    So the busiest recorded drafter sets the text, unless it saw too little of it.
    """
    by_size = sorted(
        sources, key=lambda source: (not source.suffices, -source.traffic.tally.rounds)
    )
    if not everything.spans:
        return by_size[0].sample if by_size else everything
    for source in by_size:
        if source.sample.identity == everything.identity:
            return everything
        share = source.sample.distinct_tokens / everything.distinct_tokens
        if source.suffices and share >= _LEAST_SHARE:
            return source.sample
    return everything


def _tokens_in(spans: Spans) -> int:
    return sum(map(len, spans))


def _longest(settings: list[SettingTraffic]) -> SettingTraffic:
    """The setting with the longest drafts, preferring those with enough rounds."""
    most_rounds = max(traffic.tally.rounds for traffic in settings)
    first_context = settings[0].setting.load.context

    def merit(traffic: SettingTraffic) -> tuple[bool, int, bool, int]:
        tally = traffic.tally
        long_enough = (
            has_enough_rounds(traffic.whole) and tally.rounds >= _LEAST_SHARE * most_rounds
        )
        positions = len(tally.accepted_at)
        same_context = traffic.setting.load.context == first_context
        return long_enough and positions > 1, positions, same_context, tally.rounds

    return max(settings, key=merit)


def _read_rounds(
    session: Session, traffic: SettingTraffic
) -> tuple[dict[int, list[Outcome]], dict[int, Spans]]:
    """The outcomes of the setting's rounds in each answer, and the tokens that they gave."""
    by_answer: dict[int, list[Outcome]] = {}
    spans_by_answer: dict[int, Spans] = {}
    counted = traffic.whole.counted_answers() if traffic.whole.all_rounds else {}
    for number in sorted(counted.keys() & session.requests.keys()):
        outcomes: list[Outcome] = []
        spans: list[range] = []
        place = 0
        for round_ in session.requests[number].rounds:
            end = place + round_.kept
            if round_.segment in traffic.segments and not round_.estimated:
                outcomes.append((round_.verified, round_.accepted))
                start = place
                if spans and spans[-1].stop == place:  # it continues the last span
                    start = spans.pop().start
                spans.append(range(start, end))
            place = end
        if outcomes:
            by_answer[number] = outcomes
            spans_by_answer[number] = tuple(spans)
    return by_answer, spans_by_answer
