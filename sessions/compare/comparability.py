"""Where sides differ in something other than their drafting, and what that spoils."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from specview.sessions.compare.sides import Side
from specview.sessions.figures import plural
from specview.sessions.intervals import has_enough_rounds


class Caveat(NamedTuple):
    code: str
    message: str


class _Check(NamedTuple):
    code: str
    settings: tuple[str, ...]
    what: str
    consequence: str
    must_be_known: bool = True


_CHECKS = (
    _Check("model", ("model",), "models", "Neither acceptance nor speed carries over."),
    _Check(
        "sampling",
        ("sampling", "top k", "repetition penalty"),
        "sampling",
        "Sampling changes acceptance by itself.",
    ),
    _Check("hardware", ("hardware",), "hardware", "Speeds do not compare."),
    _Check("launch_kind", ("launch kind",), "launch kinds", "Speeds do not compare."),
    _Check("concurrency", ("concurrency",), "concurrency", "Speeds do not compare."),
    _Check("engine", ("engine", "vllm version"), "engines", "Speeds may differ by that alone."),
    _Check("dtype", ("dtype",), "precision", "Speed and text may differ by that alone.", False),
)


def caveats_for(sides: Sequence[Side]) -> list[Caveat]:
    caveats, unknown = [], []
    for check in _CHECKS:
        values = {side.letter: _value(side, check) for side in sides}
        if len(set(values.values()) - {""}) > 1:
            message = f"Different {check.what} ({_by_value(values)}). {check.consequence}"
            caveats.append(Caveat(check.code, message))
        elif check.must_be_known and "" in values.values():
            unknown.append(check.settings[0])
    if any(not _prompts(side) for side in sides):
        unknown.append("prompts")
    caveats += _prompt_caveats([side for side in sides if _prompts(side)])
    if unknown:
        message = f"Not recorded on every side, so not checked: {', '.join(unknown)}."
        caveats.append(Caveat("unknown", message))
    return [*caveats, *_sample_caveats(sides)]


def alike(side: Side, other: Side) -> bool:
    """Whether nothing known but their drafting or their flags sets two sides' speeds apart."""
    spoilers = {"prompts", *(check.code for check in _CHECKS)}
    return not any(caveat.code in spoilers for caveat in caveats_for([side, other]))


def _value(side: Side, check: _Check) -> str:
    return " ".join(side.settings[name] for name in check.settings if name in side.settings)


def _by_value(values: dict[str, str]) -> str:
    letters: dict[str, list[str]] = {}
    for letter, value in values.items():
        letters.setdefault(value or "not known", []).append(letter)
    return "; ".join(f"{', '.join(group)}: {value}" for value, group in letters.items())


def _prompts(side: Side) -> set[object]:
    """The prompts themselves, or else the fingerprints that timed trials keep of them."""
    asked: set[object] = {r.prompt.messages for r in side.requests if r.prompt.messages}
    return asked or {trial.workload for trial in side.segment.trials if trial.workload}


def _prompt_caveats(sides: Sequence[Side]) -> Iterator[Caveat]:
    asked = [_prompts(side) for side in sides]
    if any(prompts != asked[0] for prompts in asked):
        shared, total = len(set.intersection(*asked)), len(set.union(*asked))
        yield Caveat(
            "prompts",
            f"Different prompts ({shared} of {total} on every side). "
            "Acceptance depends on the prompt as much as on the drafter.",
        )
    partial = [s.letter for s in sides if any(len(r.segments) > 1 for r in s.requests)]
    if partial:
        yield Caveat(
            "partial_answers",
            f"{', '.join(partial)} saw only part of an answer. Some parts are easier to draft.",
        )


def _sample_caveats(sides: Sequence[Side]) -> Iterator[Caveat]:
    thin = [
        f"{side.letter}: {plural(side.segment.tally.rounds, 'round')}"
        for side in sides
        if side.segment.tally.rounds and not has_enough_rounds(side.segment)
    ]
    if thin:
        yield Caveat("too_few_rounds", f"Too few rounds to conclude much ({'; '.join(thin)}).")
