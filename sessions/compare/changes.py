"""How accepted length and speed changed between two files, for `compare` and the gate alike."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from specview.sessions.acceptance import intervals
from specview.sessions.acceptance.artificial import artifice_in
from specview.sessions.compare.evidence import Evidence, by_file
from specview.sessions.compare.like_requests import RequestKeys, RequestMatch, match_requests
from specview.sessions.compare.mix import TrafficMix, is_capture
from specview.sessions.compare.pairing import EvidencePair, pair_up
from specview.sessions.compare.sides import Side
from specview.sessions.model.tally import Tally
from specview.sessions.speed.difference import Ratio, compare
from specview.sessions.speed.fairness import reviewed
from specview.sessions.speed.measurement import Measurement
from specview.sessions.speed.results import Contest
from specview.sessions.speed.unfit import Unfit
from specview.sessions.text.figures import counted

FIGURE_LABELS = {"length": "accepted length", "speed": "tokens/s"}
_FEWEST_PAIRS = 3
_ENOUGH_PAIRS = 8  # for a paired interval that is not much wider than its error
_MANY_DEGREES = 1e6  # of freedom; so many that Student's t is the normal distribution


class FigureChange(NamedTuple):
    old: float
    new: float
    bounds: tuple[float, float] | None  # of new over old, at 95%; None if the noise is not known

    @property
    def ratio(self) -> float:
        return self.new / self.old


class PairChanges:
    """How one setting's accepted length and speed changed from the old evidence to the new."""

    def __init__(self, pair: EvidencePair, checks: int = 1) -> None:
        """`checks` is the number of pairs whose intervals must hold together."""
        self.pair = pair
        self._checks = checks
        self.old, self.new = pair

    @cached_property
    def mix(self) -> TrafficMix | None:
        """The change by kind of traffic, for two captures that are not of the same requests."""
        if not all(map(is_capture, self.pair)):
            return None
        mix = TrafficMix(self.pair, self._checks)
        if self._requests.mismatch:
            return mix
        requests = chain(self.old.requests, self.new.requests)
        if all(request.has_prompt_ids for request in requests):
            # The same prompts can still come in other numbers.
            return mix if mix.like_for_like and mix.has_moved else None
        # Without text, requests match by their length alone, and any two long captures do.
        return mix if mix.like_for_like or mix.has_moved else None

    @cached_property
    def length(self) -> FigureChange | None:
        if self.mix and self.mix.like_for_like:
            return FigureChange(*self.mix.like_for_like)
        old = self.old.traffic.tally.mean_accepted_length
        new = self.new.traffic.tally.mean_accepted_length
        if old is None or new is None:
            return None
        if self.mix and self.mix.has_conversations:
            return FigureChange(old, new, None)
        return FigureChange(old, new, self._length_bounds(new / old))

    def _length_bounds(self, ratio: float) -> tuple[float, float] | None:
        """The tighter of a paired and an unpaired interval, both of which are valid.

        With few prompts the paired one is very wide. But an unpaired one from totals alone misses
        the noise of answers whose text changed, so it is used then only if too few prompts pair up.
        """
        old_tallies, new_tallies = self._tallies_by_prompt()
        estimates = [_paired_length(ratio, old_tallies, new_tallies)]
        same_text = _have_same_answers(self.pair)
        counted_by_answer = all(evidence.traffic.whole.counted_answers() for evidence in self.pair)
        few_pairs = min(len(old_tallies), len(new_tallies)) < _ENOUGH_PAIRS
        if counted_by_answer or same_text or few_pairs:
            estimates.append(self._unpaired_length(ratio, same_text))
        bounds = [estimate.bounds(self._checks) for estimate in estimates if estimate]
        return min(bounds, key=lambda ends: ends[1], default=None)

    @cached_property
    def speed(self) -> FigureChange | None:
        contest = self.new.contest
        if contest and contest is self.old.contest and self._old_is_the_baseline():
            return self._speedup(contest)
        if not self.measurements:
            return self._untimed_speed()
        old, new = self.measurements
        if not (old.is_sound and new.is_sound):
            return FigureChange(old.speed, new.speed, None)
        return FigureChange(old.speed, new.speed, compare(new, old, self._checks).interval)

    def _old_is_the_baseline(self) -> bool:
        setting = self.new.setting
        return not setting.is_baseline and setting.baseline == self.old.setting.as_planned

    def _speedup(self, contest: Contest) -> FigureChange | None:
        """A setting against its own baseline is judged as its sweep judges it."""
        old, new = self.old.measured, self.new.measured
        setting = self.new.setting.as_planned
        row = next((row for row in contest.rows if row.setting == setting), None)
        if not (old and new and row and row.comparison):
            return None
        comparison = replace(compare(new, old, looks=contest.looks), rivals=contest.rivals)
        sound = old.is_sound and new.is_sound
        return FigureChange(old.speed, new.speed, comparison.interval if sound else None)

    def _untimed_speed(self) -> FigureChange | None:
        """The change in speed where one side, or both, had no timed passes."""
        old_speed, new_speed = self.old.untimed_speed, self.new.untimed_speed
        if not old_speed or not new_speed:
            return None
        old = self.old.measured or self.old.timed_answers
        new = self.new.measured or self.new.timed_answers
        comparison = compare(new, old) if old and new else None
        if comparison is None or comparison.interval is None:
            return FigureChange(old_speed, new_speed, None)
        # Under concurrency one answer is slower than the whole server, so the answers give only
        # the width of the interval, and not its centre.
        ratio = comparison.ratio._replace(value=new_speed / old_speed)
        return FigureChange(old_speed, new_speed, ratio.bounds(self._checks))

    @cached_property
    def measurements(self) -> Sequence[Measurement]:
        """The old and the new on one basis, or none unless both were timed."""
        old, new = self.old.measured, self.new.measured
        return reviewed([old, new]) if old and new else ()

    @property
    def unfit(self) -> list[tuple[Evidence, tuple[Unfit, ...]]]:
        """The old and the new evidence, each with what is wrong with its measurement."""
        old, new = self.measurements or (self.old.measured, self.new.measured)
        return [(self.old, _unfit(self.old, old)), (self.new, _unfit(self.new, new))]

    @property
    def unlike_requests(self) -> str | None:
        """Why the lengths do not compare, if they do not."""
        if self.mix and self.mix.like_for_like:
            return None
        if self.mix:
            return self._requests.mismatch or "the kinds of request differ"
        return self._requests.mismatch

    @property
    def unlike_speeds(self) -> str | None:
        """Why the speeds do not compare, if they do not."""
        sides = chain(self.old.sides, self.new.sides)
        if any(side.figures.speed_kind == "observed" for side in sides):
            return "a speed under a server's own traffic does not compare"
        new_facts = _what_sets_speed(self.new)
        for name, old in _what_sets_speed(self.old).items():
            new = new_facts[name]
            if old and new and old != new:
                return f"the {name} differs ({old} against {new})"
        return self._requests.mismatch

    @cached_property
    def _requests(self) -> RequestMatch:
        return match_requests(self.pair)

    def _tallies_by_prompt(self) -> tuple[dict[Hashable, Tally], dict[Hashable, Tally]]:
        """The old and the new acceptance of each prompt, or else of each category."""
        old = _by_request(self.old, self._requests.old)
        new = _by_request(self.new, self._requests.new)
        if old and new:
            return old, new
        return _by_category(self.old), _by_category(self.new)

    def _unpaired_length(self, ratio: float, same_text: bool) -> Ratio | None:
        """The ratio with an error that takes the two files as independent samples."""
        errors = []
        for evidence in self.pair:
            sample = evidence.traffic.whole
            if sample.trials:  # another launch may repeat the same answers
                sample = max(evidence.segments.values(), key=lambda segment: segment.tally.rounds)
            length = intervals.accepted_length(sample)
            if length is None:
                return None
            error = max(length.high - length.value, length.value - length.low) / intervals.Z
            if same_text:  # then how answers differ from one another is no noise
                rounds = sample.tally.rounds / intervals.times_repeated(sample)
                error = math.sqrt(intervals.round_variance(sample.tally) / rounds)
            errors.append(error / length.value)
        return Ratio(ratio, math.hypot(*errors), _MANY_DEGREES)


def changes_of(pairs: Sequence[EvidencePair]) -> list[PairChanges]:
    """Each pair's changes. The intervals hold together, so more pairs add no false alarms."""
    return [PairChanges(pair, len(pairs)) for pair in pairs]


def mixes_between(sides: Sequence[Side]) -> list[tuple[str, TrafficMix]]:
    """Each setting's change by kind of traffic, with its label, for the sides of two files."""
    files = list(by_file(sides).values())
    if len(files) != 2:
        return []
    changes = changes_of(pair_up(files[0], files[1]).pairs)
    return [(change.old.label, change.mix) for change in changes if change.mix]


def _unfit(evidence: Evidence, measured: Measurement | None) -> tuple[Unfit, ...]:
    if measured:
        return measured.unfit
    artifice = artifice_in(evidence.setting.drafting)
    return (artifice,) if artifice else ()


def _paired_length(
    ratio: float, old: dict[Hashable, Tally], new: dict[Hashable, Tally]
) -> Ratio | None:
    """The ratio with an error from paired prompts, which leaves out how much prompts differ."""
    if len(old.keys() & new.keys()) < _FEWEST_PAIRS:
        return None
    # How far each prompt moves the logarithm of the ratio, by the delta method.
    influences: dict[Hashable, float] = defaultdict(float)
    for sign, tallies in ((-1, old), (1, new)):
        whole = Tally.total(tallies.values())
        for prompt, tally in tallies.items():
            share_of_tokens = (tally.rounds + tally.accepted) / (whole.rounds + whole.accepted)
            share_of_rounds = tally.rounds / whole.rounds
            influences[prompt] += sign * (share_of_tokens - share_of_rounds)
    degrees = len(influences) - 1
    return Ratio(ratio, math.hypot(*influences.values()) * math.sqrt(1 + 1 / degrees), degrees)


def _what_sets_speed(evidence: Evidence) -> dict[str, str]:
    launch = evidence.launch
    return {
        "hardware": ", ".join(counted(evidence.conditions.devices)),
        "engine": evidence.conditions.engine,
        "launch kind": launch.started.kind if launch else "",
        "load": evidence.setting.load.label or "as clients sent it",
    }


def _have_same_answers(pair: EvidencePair) -> bool:
    old = _answer_hashes(pair.old)
    return bool(old) and old == _answer_hashes(pair.new)


def _answer_hashes(evidence: Evidence) -> set[int]:
    answers = (request.token_ids for request in evidence.requests)
    return {hash(tuple(token_ids)) for token_ids in answers if token_ids}


def _by_request(evidence: Evidence, keys: RequestKeys) -> dict[Hashable, Tally]:
    tallies: dict[Hashable, Tally] = defaultdict(Tally)
    for number, answer in evidence.traffic.whole.counted_answers().items():
        if answer.rounds and number in keys:
            tallies[keys[number]].add(answer)
    if tallies or evidence.setting.drafting.copies_from_text:
        return tallies
    # A sweep of vLLM counts only totals. With a draft in every round, though, the chunks of each
    # stream are close enough to its rounds to show the noise.
    for request in evidence.requests:
        if chunks := len(request.rounds):
            tallies[keys[request.id]].add(Tally(rounds=chunks, accepted=request.tokens - chunks))
    return tallies


def _by_category(evidence: Evidence) -> dict[Hashable, Tally]:
    tallies: dict[Hashable, Tally] = defaultdict(Tally)
    for trial in evidence.traffic.whole.trials:
        if trial.rounds:
            tallies[trial.category].add(Tally.of_counts(trial))
    return tallies
