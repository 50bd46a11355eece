"""What spoils a comparison: sides that ran under other conditions, or on too little evidence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from specview.sessions.acceptance.intervals import has_enough_rounds
from specview.sessions.compare.changes import PairChanges
from specview.sessions.compare.evidence import (
    by_file,
    evidence_in,
    is_of_unfinished_sweep,
    pooled_with,
    segments_timed_with,
)
from specview.sessions.compare.sides import Side
from specview.sessions.model.bench_stats import WorkloadNames
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.unfit import UNFIT_WORDS
from specview.sessions.text.figures import plural


class Caveat(NamedTuple):
    code: str
    message: str


class _SharedCondition(NamedTuple):
    """Something that all sides should share, and what follows if they do not."""

    code: str
    settings: tuple[str, ...]  # the keys of `Side.settings` that state it
    noun: str
    consequence: str
    must_be_known: bool = True

    def value_for(self, side: Side) -> str:
        """The side's value, or an empty string if it was not recorded."""
        return " ".join(side.settings[name] for name in self.settings if name in side.settings)


_CONDITIONS = (
    _SharedCondition("model", ("model",), "models", "Neither acceptance nor speed carries over."),
    _SharedCondition(
        "sampling",
        ("sampling", "top k", "repetition penalty"),
        "sampling",
        "Sampling changes acceptance by itself.",
    ),
    _SharedCondition("hardware", ("hardware",), "hardware", "Speeds do not compare."),
    _SharedCondition("launch_kind", ("launch kind",), "launch kinds", "Speeds do not compare."),
    _SharedCondition("concurrency", ("concurrency",), "concurrency", "Speeds do not compare."),
    _SharedCondition(
        "engine", ("engine", "vllm version"), "engines", "Speeds may differ by that alone."
    ),
    _SharedCondition(
        "dtype",
        ("dtype",),
        "precision",
        "Speed and text may differ by that alone.",
        must_be_known=False,
    ),
)


def caveats_of(sides: Sequence[Side], like_settings: Iterable[PairChanges]) -> list[Caveat]:
    """`like_settings` has the changes in each setting that two of the files share."""
    return [
        *_unfinished_sweeps(sides),
        *_unfit_measurements(sides, like_settings),
        *_launches_left_out(sides),
        *_unlike_conditions(sides),
        *_too_few_rounds(sides),
    ]


def ran_alike(side: Side, other: Side) -> bool:
    """Whether two sides had the same conditions and prompts, as far as those are known."""
    spoilers = {"prompts", *(condition.code for condition in _CONDITIONS)}
    return not any(caveat.code in spoilers for caveat in _unlike_conditions([side, other]))


def _unfinished_sweeps(sides: Sequence[Side]) -> Iterator[Caveat]:
    for file, its_sides in by_file(sides).items():
        if any(map(is_of_unfinished_sweep, its_sides)):
            yield Caveat("unfinished", f"{file} is of an unfinished sweep.")


def _unfit_measurements(
    sides: Sequence[Side], like_settings: Iterable[PairChanges]
) -> list[Caveat]:
    """What is wrong with each measurement, by itself or beside the other file's."""
    unfit = []
    for its_sides in by_file(sides).values():
        for evidence in evidence_in(its_sides):
            if evidence.measured:
                unfit.append((evidence, evidence.measured.unfit))
    for changes in like_settings:
        unfit += changes.unfit
    messages = []
    for evidence, reasons in unfit:
        messages += [f"{_letters(evidence.sides)} {UNFIT_WORDS[reason]}." for reason in reasons]
    return [Caveat("unfit", message) for message in dict.fromkeys(messages)]


def _launches_left_out(sides: Sequence[Side]) -> Iterator[Caveat]:
    partial = []
    for side in sides:
        picked = {other.segment.id for other in pooled_with(side, sides)}
        if not picked.issuperset(segments_timed_with(side)):
            partial.append(side)
    if partial:
        yield Caveat(
            "some_launches",
            f"Other launches of the same setting are left out for {_letters(partial)}, so "
            "`specview report` may give another speed-up. Name the whole file to count them.",
        )


def _unlike_conditions(sides: Sequence[Side]) -> Iterator[Caveat]:
    unknown = []
    for condition in _CONDITIONS:
        by_value = grouped(sides, condition.value_for)
        known_values = by_value.keys() - {""}
        if len(known_values) > 1:
            values = "; ".join(
                f"{_letters(group)}: {value or 'not known'}" for value, group in by_value.items()
            )
            message = f"Different {condition.noun} ({values}). {condition.consequence}"
            yield Caveat(condition.code, message)
        elif condition.must_be_known and "" in by_value:
            unknown.append(condition.settings[0])

    workloads = WorkloadNames()
    sides_with_prompts = []
    prompt_sets = []
    for side in sides:
        if prompts := _prompts(side, workloads):
            sides_with_prompts.append(side)
            prompt_sets.append(prompts)
    if len(sides_with_prompts) < len(sides):
        unknown.append("prompts")
    yield from _unlike_prompts(prompt_sets)
    yield from _partial_answers(sides_with_prompts)

    if unknown:
        names = ", ".join(unknown)
        yield Caveat("unknown", f"Not recorded on every side, so not checked: {names}.")


def _prompts(side: Side, workloads: WorkloadNames) -> set[object]:
    """The prompts themselves, or else the fingerprints that timed trials keep of them."""
    prompts: set[object] = {request.prompt.messages for request in side.requests}
    prompts.discard(())
    if not prompts:
        for trial in side.segment.trials:
            # Each file named its benchmarks by their totals, which differ a little between files.
            # So they are named again here, all together.
            prompts.add(workloads.name(trial.served) if trial.served else trial.workload)
        prompts.discard("")
    return prompts


def _unlike_prompts(prompt_sets: Sequence[set[object]]) -> Iterator[Caveat]:
    if any(prompts != prompt_sets[0] for prompts in prompt_sets):
        shared = len(set.intersection(*prompt_sets))
        total = len(set.union(*prompt_sets))
        yield Caveat(
            "prompts",
            f"Different prompts ({shared} of {total} on every side). "
            "Acceptance depends on the prompt as much as on the drafter.",
        )


def _partial_answers(sides: Sequence[Side]) -> Iterator[Caveat]:
    partial = []
    for side in sides:
        if any(len(request.segments) > 1 for request in side.requests):
            partial.append(side)
    if partial:
        yield Caveat(
            "partial_answers",
            f"{_letters(partial)} saw only part of an answer. Some parts are easier to draft.",
        )


def _too_few_rounds(sides: Sequence[Side]) -> Iterator[Caveat]:
    counts = []
    for side in sides:
        rounds = side.segment.tally.rounds
        if rounds and not has_enough_rounds(side.segment):
            counts.append(f"{side.letter}: {plural(rounds, 'round')}")
    if counts:
        yield Caveat("too_few_rounds", f"Too few rounds to conclude much ({'; '.join(counts)}).")


def _letters(sides: Iterable[Side]) -> str:
    return ", ".join(side.letter for side in sides)
