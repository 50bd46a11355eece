"""Several segments of one setting, read as one."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from specview.sessions.model.events import AnswerTotals, Counts, Round
from specview.sessions.model.segment import Segment, TimedTallies
from specview.sessions.model.settings import MIXED_SAMPLING, Sampling
from specview.sessions.model.spool import Spool
from specview.sessions.model.tally import Tally

_MOST_SAMPLINGS = 32  # a client may draw a new temperature for each request
_OTHER_SAMPLING = "other sampling"


class SegmentPool(Segment):
    """A pool is fed the same events as its parts, so it is as quick to read as one segment.

    It takes the id and the launch of its newest part. It reads running answers from its parts,
    which spares tallying each round again, and so must be told of an answer's end before they are.
    """

    def __init__(self, parts: Mapping[int, Segment], spool: Spool | None = None) -> None:
        """The pool starts with what the parts hold now. Its owner may add to `parts` later."""
        first = next(iter(parts.values()))
        super().__init__(first.started, spool, first.for_timing)
        self.parts = parts
        self._timed_at: tuple[int, TimedTallies | None] | None = None  # with its revision
        self.sampling_label = first.sampling_label
        self._by_sampling: dict[str, Tally] = {}  # without the running answers
        self._running_in: dict[int, tuple[int, ...]] = {}  # the parts of each running answer
        for part in parts.values():
            self.admit(part)
            self._add_totals(part)
        self._add_answers(parts.values())
        windows = [window for part in parts.values() for window in part.windows()]
        for window in sorted(windows, key=lambda window: window.end):
            self.closed_windows.append(window.copy())
        # The time that several parts shared cannot be told afterwards, so their speed is unknown.
        if len(parts) == 1:
            self.stream_speed = first.stream_speed.copy()
            self.counter_speed = first.counter_speed.copy()

    def admit(self, part: Segment) -> None:
        """Takes in a new or changed part. The pool keeps only the sampling that all share."""
        self.revision += 1
        sampling = _shared_sampling(self.started.sampling, part.started.sampling)
        if part.sampling_label != self.sampling_label:
            self.sampling_label = MIXED_SAMPLING
        self.started = replace(part.started, sampling=sampling)
        self.id = part.id

    @property
    def counted_parts(self) -> list[Segment]:
        """The parts behind the figures.

        Once a setting has been timed, a launch that got no further than its warm-up is left out.
        """
        parts = self.parts.values()
        if not self.trials:
            return list(parts)
        return [part for part in parts if part.trials or not part.for_timing]

    @property
    def timed(self) -> TimedTallies | None:
        """Unlike a single segment's, it also changes with the rounds that come after a trial."""
        if self._timed_at is None or self._timed_at[0] != self.revision:
            self._timed_at = self.revision, self._add_up_timed_parts()
        return self._timed_at[1]

    def _add_up_timed_parts(self) -> TimedTallies | None:
        if not any(trial.rounds for trial in self.trials):
            return None
        parts = self.counted_parts
        answers: dict[int, Tally] = {}
        for part in parts:
            for request, answer in part.counted_answers().items():
                answers.setdefault(request, Tally()).add(answer)
        return TimedTallies(Tally.total(part.tally for part in parts), answers)

    @property
    def tokens_and_rounds(self) -> tuple[int, int]:
        if not self.timed:
            return self.tokens, self.all_rounds
        counts = [part.tokens_and_rounds for part in self.counted_parts]
        return sum(tokens for tokens, _ in counts), sum(rounds for _, rounds in counts)

    @property
    def passes(self) -> int:
        """How many times the same prompts were sent, on average over the rounds.

        Each launch repeats the timed prompts, while the traffic that was served came once.
        """
        if not self.timed:
            return 1
        passes = {(trial.workload, trial.segment, trial.repeat) for trial in self.trials}
        most_passes = max(Counter(workload for workload, _, _ in passes).values())
        timed_rounds = sum(trial.rounds for trial in self.trials)
        served_rounds = max(self.tally.rounds - timed_rounds, 0)
        distinct_rounds = served_rounds + timed_rounds / most_passes
        return max(round(self.tally.rounds / distinct_rounds), 1)

    def tally_by_sampling(self) -> dict[str, Tally]:
        tallies: dict[str, Tally] = {}
        if self.timed:
            for part in self.counted_parts:
                tallies.setdefault(part.sampling_label, Tally()).add(part.tally)
            return tallies
        for label, tally in self._by_sampling.items():
            tallies[label] = tally.copy()
        for request in self._running_in:
            for part, share in self._shares_of(request):
                _tally_for_sampling(tallies, part).add(share)
        return tallies

    def running_answers(self) -> dict[int, Tally]:
        return {request: self._running_answer(request) for request in self._running_in}

    def end_answer(self, request: int) -> None:
        if request in self._running_in:
            for part, share in self._shares_of(request):
                _tally_for_sampling(self._by_sampling, part).add(share)
            answer = self._running_answer(request)
            self._settled.add(answer)
            self._ended_answers.append((request, answer))
            del self._running_in[request]
        self.revision += 1

    def add_counts(self, counts: Counts) -> None:
        super().add_counts(counts)
        part = self.parts[counts.segment]
        _tally_for_sampling(self._by_sampling, part).add(Tally.of_counts(counts))

    def fork_over(self, parts: Mapping[int, Segment]) -> "SegmentPool":
        """A fork that reads the given forks of the pool's parts."""
        fork = self.fork()
        fork.parts = parts
        fork._running_in = dict(self._running_in)
        fork._by_sampling = {label: tally.copy() for label, tally in self._by_sampling.items()}
        return fork

    def _add_to_answer(self, part: Round | AnswerTotals) -> None:
        segments = self._running_in.get(part.request, ())
        if part.segment not in segments:
            self._running_in[part.request] = (*segments, part.segment)

    def _shares_of(self, request: int) -> list[tuple[Segment, Tally]]:
        """Each part that a running answer has rounds in, with the tally of those rounds."""
        parts = [self.parts[number] for number in self._running_in[request]]
        return [(part, part.running_answers()[request]) for part in parts]

    def _running_answer(self, request: int) -> Tally:
        shares = self._shares_of(request)
        if len(shares) == 1:
            return shares[0][1]
        return Tally.total(share for _, share in shares)

    def _add_totals(self, part: Segment) -> None:
        self._settled.add(part._settled)
        _tally_for_sampling(self._by_sampling, part).add(part._settled)
        self.all_rounds += part.all_rounds
        self.tokens += part.tokens
        self.draft_seconds += part.draft_seconds
        self.verify_seconds += part.verify_seconds
        for trial in part.trials:
            self.trials.append(trial)

    def _add_answers(self, parts: Iterable[Segment]) -> None:
        """Takes over the parts' answers, and joins those that ran in several parts."""
        ended: dict[int, Tally] = {}
        for part in parts:
            for request, answer in part._ended_answers:
                ended.setdefault(request, Tally()).add(answer)
            for request, conversation in part._conversation_of.items():
                self.note_conversation(request, conversation)
            for request in part.running_answers():
                self._running_in[request] = (*self._running_in.get(request, ()), part.id)
        for request, answer in ended.items():
            self._ended_answers.append((request, answer))


def _tally_for_sampling(tallies: dict[str, Tally], part: Segment) -> Tally:
    """The entry for the part's sampling, which is made if it is missing."""
    label = part.sampling_label
    if label not in tallies and len(tallies) >= _MOST_SAMPLINGS:
        label = _OTHER_SAMPLING
    return tallies.setdefault(label, Tally())


def _shared_sampling(first: Sampling | None, second: Sampling | None) -> Sampling | None:
    """The sampling that both have, apart from a seed. None if they differ."""
    if first is None or second is None:
        return None
    if first == second:
        return first
    unseeded = replace(first, seed=None)
    return unseeded if unseeded == replace(second, seed=None) else None
