"""The figures of settings that never ran: replayed over the answers, or estimated from rounds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from msgspec.structs import replace

from specview.sessions.acceptance.figures import Figures, figures_of
from specview.sessions.model.events import SegmentStarted
from specview.sessions.model.segment import Segment
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting, Sampling
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.whatif.answers import RecordedAnswer, RecordedAnswers
from specview.sessions.whatif.guesses import tally_of
from specview.sessions.whatif.lower_k import LowerK, Outcome, made_up_rounds
from specview.sessions.whatif.ngram import Ngram
from specview.sessions.whatif.sample import RecordedRounds, TextSample
from specview.sessions.whatif.settings import DrafterFamily
from specview.sessions.whatif.suffix import Suffix
from specview.sessions.whatif.text_index import TextIndex

SAMPLED = (
    "Some answers were sampled. A drafter that does not itself sample has these figures in "
    "expectation. Its very rounds cannot be known, since the text would have been another."
)
NO_PROMPT_IDS = (
    "Some prompts' token ids were not recorded, so the drafter does not see them, and the real "
    "figures are likely higher. Record the traffic again for exact ones."
)
OVERLAPPED = (
    "Some answers ran at the same time. Suffix is replayed with only those that had ended before "
    "each began, so it may do a little better."
)
_MATCH_KEYS = ("prompt_lookup_min", "prompt_lookup_max", "suffix_decoding_max_tree_depth")


@dataclass(frozen=True)
class WhatIfRow:
    """One setting of the what-if table."""

    drafting: Drafting
    figures: Figures
    doubts: tuple[str, ...]  # why it is an estimate; none where it is exact
    family: DrafterFamily | None = None  # None: a lower k of `source`
    source: SettingTraffic | None = None
    error: float | None = None  # of an estimate's accepted length, in tokens
    speedup: float | None = None  # a prediction
    why_unranked: str = ""  # empty for the rows that are ranked against each other

    @property
    def exact(self) -> bool:
        return not self.doubts

    @property
    def per_round(self) -> float:
        """Tokens a round, with or without a draft. Unlike accepted length, it compares methods."""
        return self.figures.tokens_per_round or 1.0

    @property
    def match(self) -> str:
        """The match lengths of a drafter that copies, as in "n=2–5"."""
        options = self.drafting.options
        lengths = dict.fromkeys(str(options[key]) for key in _MATCH_KEYS if key in options)
        if not (self.drafting.copies_from_text and lengths):
            return ""
        return f"n={'–'.join(lengths)}"

    def has_setting_of(self, other: "WhatIfRow") -> bool:
        if drafter_of(self.drafting) != drafter_of(other.drafting):
            return False
        return (self.drafting.k, self.match) == (other.drafting.k, other.match)

    def as_json(self) -> dict[str, Any]:
        segment = self.source.whole if self.source else None
        return self.figures.as_json() | {
            "segment": segment.id if segment else None,
            "launch": segment.started.launch if segment else None,
            "options": self.drafting.options,
            "exact": self.exact,
            "ranked": not self.why_unranked,
            "error": self.error,
            "predicted_speedup": self.speedup,
        }


def drafter_of(drafting: Drafting) -> tuple[str | None, str | None]:
    """What the rows of one drafter have in common, whatever their k and options."""
    return drafting.method, drafting.drafter


def doubts_of(rows: Iterable[WhatIfRow]) -> list[str]:
    """Every doubt that some row has, each once."""
    doubts: list[str] = []
    for row in rows:
        doubts += row.doubts
    return list(dict.fromkeys(doubts))


class FamilyReplay:
    """Replays one family of drafters at some ks. It must be given the answers in order."""

    def __init__(
        self,
        family: DrafterFamily,
        answers: RecordedAnswers,
        ks: Sequence[int],
        sample: TextSample | None = None,
    ) -> None:
        """Only the rounds that start inside `sample` are counted. The default is every answer."""
        self.family = family
        self.widest_k = max(ks)
        self._guesser = family.guesser()
        self._spans = (sample or TextSample.of_whole(answers.answers)).spans
        self._answers = [answer for answer in answers.answers if answer.request.id in self._spans]
        self._greedy = all(answer.greedy for answer in self._answers)
        sampling = Sampling() if self._greedy else None
        self._segments: dict[int, Segment] = {}
        for k in ks:
            self._segments[k] = segment_for(replace(family.drafting, k=k), answers.model, sampling)

    def search_ahead(self, index: TextIndex) -> None:
        """Lets a drafter that copies search an answer's text before `add`, in any order."""
        if isinstance(self._guesser, Ngram | Suffix):
            self._guesser.search_ahead(index, self.widest_k)

    def add(self, answer: RecordedAnswer) -> None:
        request = answer.request.id
        spans = self._spans.get(request)
        if spans is None:
            if isinstance(self._guesser, Suffix):  # it copies from these answers too
                self._guesser.hear(answer)
            return
        for k, guesses in self._guesser(answer, list(self._segments)).items():
            self._segments[k].note_conversation(request, answer.request.conversation)
            if spans == (range(len(answer.tokens)),):
                _add_answer(self._segments[k], request, guesses.outcomes(k), len(answer.tokens))
                continue
            outcomes = Counter[Outcome]()
            for round_ in guesses.rounds(k):
                if any(round_.start in span for span in spans):
                    outcomes[len(round_.draft), round_.accepted] += 1
            _add_answer(self._segments[k], request, outcomes)

    def rows(self) -> list[WhatIfRow]:
        doubts = []
        if self.family.doubt:
            doubts.append(self.family.doubt)
        if not self._greedy:
            doubts.append(SAMPLED)
        raced = self.family.raced
        if not (raced or all(answer.has_prompt for answer in self._answers)):
            doubts.append(NO_PROMPT_IDS)
        if isinstance(self._guesser, Suffix) and self._guesser.overlapped:
            doubts.append(OVERLAPPED)
        rows = []
        for k, segment in self._segments.items():
            doubts_at_k = tuple(doubts)
            if raced and raced.doubt_at(k):
                doubts_at_k += (raced.doubt_at(k),)
            figures = figures_of(Session(), segment)
            rows.append(WhatIfRow(segment.drafting, figures, doubts_at_k, self.family))
        return rows


def replays_faithfully(family: DrafterFamily, answers: Sequence[RecordedAnswer]) -> bool:
    """Whether a drafter that copies would be replayed as it ran, with all that it saw."""
    return not family.doubt and all(answer.has_prompt for answer in answers)


def lower_k_rows(recorded: RecordedRounds, ks: Sequence[int]) -> Iterator[WhatIfRow]:
    """Yields the estimate for each of those ks, which are below the recorded one."""
    source = recorded.traffic
    setting = source.setting
    answers: Mapping[int, Sequence[Outcome]] = recorded.by_answer
    estimator = lower_k_of(source)
    scale = 1.0  # how many real rounds each one stands for
    totals_alone = not answers
    if totals_alone:
        rounds, scale = made_up_rounds(source.tally)
        answers = {0: rounds}
    all_rounds = list(chain.from_iterable(answers.values()))
    for k in ks:
        segment = segment_for(
            setting.with_k(k).drafting, setting.model, source.whole.started.sampling
        )
        for request, rounds in answers.items():
            outcomes = Counter(estimator.outcomes(rounds, k))
            for outcome, count in outcomes.items():
                outcomes[outcome] = round(count * scale)
            _add_answer(segment, request, outcomes)
            segment.note_conversation(request, recorded.conversations.get(request, request))
        figures = figures_of(Session(), segment)
        error = round(estimator.error(all_rounds, k) * (figures.mean_accepted_length or 1), 3)
        what = "totals" if totals_alone else "rounds"
        doubt = f"A lower k of the recorded drafter is estimated from its {what}, to within the ±."
        if totals_alone and setting.drafting.copies_from_text:
            doubt += " Totals leave out the rounds with no draft, so tok/round may be far lower."
        yield WhatIfRow(segment.drafting, figures, (doubt,), source=source, error=error)


def lower_k_of(source: SettingTraffic) -> LowerK:
    return LowerK(source.tally, source.setting.drafting.method)


def segment_for(drafting: Drafting, model: str, sampling: Sampling | None) -> Segment:
    """An empty segment outside any session, to add up rounds that never ran."""
    return Segment(SegmentStarted(0, 0, 0, drafting, sampling, model=model))


def _add_answer(
    segment: Segment, request: int, outcomes: Counter[Outcome], tokens: int = 0
) -> None:
    """Adds an answer's outcomes. `tokens` is its length, if the outcomes cover all of it."""
    tally = tally_of(outcomes)
    rounds = outcomes.total()
    if tokens:
        rounds += 1  # the prefill, which gives the first token
    else:
        tokens = rounds + tally.accepted
    segment.add_answer(request, tally, rounds, tokens)
