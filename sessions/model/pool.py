"""Several segments of one setting, read as one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from specview.sessions.model.events import Counts, Round
from specview.sessions.model.segment import Segment, Timed
from specview.sessions.model.settings import MIXED_SAMPLING, Sampling
from specview.sessions.model.spool import Spool
from specview.sessions.model.tally import Tally

_MOST_SAMPLINGS = 32  # a client may draw a new temperature for each request
_OTHER_SAMPLING = "other sampling"


class Pool(Segment):
    """A pool is fed the same events as its parts, so reading it costs no more than reading one.

    It takes the id and the launch of its newest part.
    """

    def __init__(self, parts: Mapping[int, Segment], spool: Spool | None = None) -> None:
        """The pool starts with what the parts hold now. Its owner may add to `parts` later."""
        first = next(iter(parts.values()))
        super().__init__(first.started, spool, first.for_timing)
        self.parts = parts
        self.sampling_label = first.sampling_label
        self._by_sampling: dict[str, Tally] = {}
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
        """Keeps only as much of the sampling as that part shares with the others."""
        self._changed()
        sampling = _shared_sampling(self.started.sampling, part.started.sampling)
        if part.sampling_label != self.sampling_label:
            self.sampling_label = MIXED_SAMPLING
        self.started = replace(part.started, sampling=sampling)
        self.id = part.id

    @property
    def counted_parts(self) -> list[Segment]:
        """Once a setting has been timed, a launch that got no further than its warm-up is out."""
        parts = self.parts.values()
        if not self.trials:
            return list(parts)
        return [part for part in parts if part.trials or not part.for_timing]

    @cached_property
    def timed(self) -> Timed | None:
        if not any(trial.rounds for trial in self.trials):
            return None
        parts = self.counted_parts
        answers: dict[int, Tally] = {}
        for part in parts:
            for request, answer in part.counted_answers().items():
                answers.setdefault(request, Tally()).add(answer)
        return Timed(Tally.total(part.tally for part in parts), answers)

    @property
    def tokens_and_rounds(self) -> tuple[int, int]:
        if not self.timed:
            return self.tokens, self.all_rounds
        counts = [part.tokens_and_rounds for part in self.counted_parts]
        return sum(tokens for tokens, _ in counts), sum(rounds for _, rounds in counts)

    @property
    def passes(self) -> int:
        """Each launch repeats the timed prompts, while the traffic that was served came once."""
        if not self.timed:
            return 1
        passes = {(trial.workload, trial.segment, trial.repeat) for trial in self.trials}
        most_passes = max(Counter(workload for workload, _, _ in passes).values())
        timed_rounds = sum(trial.rounds for trial in self.trials)
        served_rounds = max(self.tally.rounds - timed_rounds, 0)
        distinct_rounds = served_rounds + timed_rounds / most_passes
        return max(round(self.tally.rounds / distinct_rounds), 1)

    def tally_by_sampling(self) -> dict[str, Tally]:
        if not self.timed:
            return self._by_sampling
        tallies: dict[str, Tally] = {}
        for part in self.counted_parts:
            tallies.setdefault(part.sampling_label, Tally()).add(part.tally)
        return tallies

    def add_round(self, round_: Round) -> None:
        super().add_round(round_)
        self._changed()
        if not round_.estimated:
            self._tally_like(self.parts[round_.segment]).add_round(round_)

    def add_counts(self, counts: Counts) -> None:
        super().add_counts(counts)
        self._changed()
        self._tally_like(self.parts[counts.segment]).add(Tally.of_counts(counts))

    def fork_over(self, parts: Mapping[int, Segment]) -> "Pool":
        """A fork that reads the given forks of the pool's parts."""
        fork = self.fork()
        fork.parts = parts
        fork._by_sampling = {label: tally.copy() for label, tally in self._by_sampling.items()}
        return fork

    def _changed(self) -> None:
        self.revision += 1
        vars(self).pop("timed", None)

    def _tally_like(self, part: Segment) -> Tally:
        label = part.sampling_label
        if label not in self._by_sampling and len(self._by_sampling) >= _MOST_SAMPLINGS:
            label = _OTHER_SAMPLING
        if label not in self._by_sampling:
            self._by_sampling[label] = Tally()
        return self._by_sampling[label]

    def _add_totals(self, part: Segment) -> None:
        self.seen.add(part.seen)
        self._tally_like(part).add(part.seen)
        self.all_rounds += part.all_rounds
        self.tokens += part.tokens
        self.draft_seconds += part.draft_seconds
        self.verify_seconds += part.verify_seconds
        for trial in part.trials:
            self.trials.append(trial)

    def _add_answers(self, parts: Iterable[Segment]) -> None:
        """An answer that ran in several parts is still one answer."""
        ended: dict[int, Tally] = {}
        for part in parts:
            for request, answer in part._ended_answers:
                ended.setdefault(request, Tally()).add(answer)
            for request, answer in part._open_answers.items():
                self._open_answers.setdefault(request, Tally()).add(answer)
        for request, answer in ended.items():
            self._ended_answers.append((request, answer))


def _shared_sampling(ours: Sampling | None, theirs: Sampling | None) -> Sampling | None:
    if ours is None or theirs is None:
        return None
    if ours == theirs:
        return ours
    unseeded = replace(ours, seed=None)
    return unseeded if unseeded == replace(theirs, seed=None) else None
