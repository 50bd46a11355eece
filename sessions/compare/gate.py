"""Did anything get worse? Each setting of a new file against the same one of an old file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

from specview.sessions.acceptance.configuration import split_settings
from specview.sessions.compare.changes import FigureChange, PairChanges, changes_of
from specview.sessions.compare.evidence import Evidence, is_of_unfinished_sweep
from specview.sessions.compare.mix import TrafficMix
from specview.sessions.compare.pairing import EvidencePair, pair_up
from specview.sessions.compare.sides import Side
from specview.sessions.errors import Problem
from specview.sessions.model.session import Launch
from specview.sessions.speed.unfit import REMEDIES, RULED_OUT, UNFIT_WORDS, Unfit

# within_noise and noise_unknown are falls beyond the limit, which leave the gate undecided.
CheckVerdict = Literal["passed", "regressed", "within_noise", "noise_unknown"]
_SAME_OPTIONS = "Run the same sweep for both files: the same model, prompts, method, k and load."
_TO_KNOW_NOISE = {
    "length": "Compare files that have counts by position, as a sweep's recordings do.",
    "speed": "Time each side twice or more: `sweep --repeats 3`, or `vllm bench serve "
    "--append-result`.",
}
# Some answers are missing, or their acceptance means nothing.
_SPOILS_LENGTH: tuple[Unfit, ...] = ("died", "refused", "random_prompts", "synthetic")
_SETTINGS_NAMED = 6
_ROUNDING = 1e-9  # so that a fall of exactly the limit passes
_LEAST_MORE_EVIDENCE = 1.5  # times what there is; a smaller step is not worth another run


class GateCheck(NamedTuple):
    """One figure of one setting, held against the largest fall that is allowed."""

    pair: EvidencePair
    figure: str
    limit: float
    values: FigureChange

    @property
    def change(self) -> float:
        return self.values.ratio - 1

    @property
    def interval(self) -> tuple[float, float] | None:
        bounds = self.values.bounds
        return (bounds[0] - 1, bounds[1] - 1) if bounds else None

    @property
    def verdict(self) -> CheckVerdict:
        if self.change >= -self.limit - _ROUNDING:
            return "passed"
        if self.interval is None:
            return "noise_unknown"
        return "regressed" if self.interval[1] < 0 else "within_noise"


class Gate:
    """The checks between two files. `problems` are what leaves the result undecided."""

    def __init__(self, old: Sequence[Side], new: Sequence[Side], limits: Mapping[str, float]):
        self.limits = limits
        self._new_session = new[0].session
        self._new_file = new[0].file
        self.pairs, self.only_old, self.only_new = pair_up(old, new)
        self.checks: list[GateCheck] = []
        self.problems = [*_unfinished("old", old), *_unfinished("new", new), *self._crashes()]
        self._skipped: dict[str, list[str]] = {figure: [] for figure in limits}
        self.mixes: list[tuple[str, TrafficMix]] = []  # of captures, by the setting's label
        for changes in changes_of(self.pairs):
            if "length" in limits and changes.mix:
                self.mixes.append((changes.old.label, changes.mix))
            for figure in limits:
                self._check(changes, figure)
        self.problems += self._undecided()
        self.problems = list(dict.fromkeys(self.problems))
        self.regressions = [check for check in self.checks if check.verdict == "regressed"]

    @property
    def result(self) -> Literal["regressed", "undecided", "passed"]:
        if self.regressions:
            return "regressed"
        return "undecided" if self.problems else "passed"

    @property
    def skipped(self) -> list[str]:
        """A sentence for each figure of a setting that could not be compared."""
        return list(chain.from_iterable(self._skipped.values()))

    @property
    def changed(self) -> dict[str, list[str | None]]:
        """What differs between the files, as the first pair that shows it has it."""
        changed: dict[str, list[str | None]] = {}
        for old, new in self.pairs:
            _, differing = split_settings([old.configuration, new.configuration])
            for name, values in differing.items():
                changed.setdefault(name, values)
        return changed

    def as_data(self) -> dict[str, Any]:
        return {
            "result": self.result,
            "limits": dict(self.limits),
            "checks": list(map(_check_data, self.checks)),
            "problems": [problem.message for problem in self.problems],
            "skipped": self.skipped,
            "only_old": [evidence.label for evidence in self.only_old],
            "only_new": [evidence.label for evidence in self.only_new],
            "changed": self.changed,
            "traffic": [{"setting": label} | mix.as_data() for label, mix in self.mixes],
        }

    def _check(self, changes: PairChanges, figure: str) -> None:
        """Adds a check of one figure, or notes why there can be none."""
        label = changes.old.label
        if not _has_figure(changes.old, figure):
            return
        if figure == "length":
            change, obstacle = changes.length, changes.unlike_requests
        else:
            change, obstacle = changes.speed, changes.unlike_speeds
        if change is None:
            message = f"{label} had a {figure} in the old file, and has none in the new one."
            self.problems.append(Problem(message, _see_report(changes.new.file)))
        elif obstacle:
            self._skipped[figure].append(f"The {figure} of {label} is not compared: {obstacle}.")
        else:
            self.checks.append(GateCheck(changes.pair, figure, self.limits[figure], change))
        if change is None or not obstacle:  # a skipped figure's measurements do not matter
            self.problems += _unfit_problems(changes, figure)

    def _crashes(self) -> Iterator[Problem]:
        """The settings that ran in the old file and fail in the new. They keep it from passing."""
        session = self._new_session
        failed = [setting.drafting for setting in session.failures]
        for launch in session.launches.values():
            if _failed(launch):
                failed.append(launch.started.drafting)
        methods_and_ks = {(drafting.method, drafting.k) for drafting in failed}
        broken = []
        for old in self.only_old:
            if (old.setting.drafting.method, old.setting.k) in methods_and_ks:
                broken.append(old)
        for old, new in self.pairs:
            # A timed setting that died is reported as an unfit measurement instead.
            if _failed(new.launch) and not new.measured:
                broken.append(old)
        for old in broken:
            if not _failed(old.launch):
                message = f"{old.label} ran in the old file, and failed in the new one."
                yield Problem(message, _see_report(self._new_file))

    def _undecided(self) -> Iterator[Problem]:
        """Too little in common, or too little evidence, once all the checks are made."""
        drafter_is_left_out = any(map(_has_drafter, self.only_old))
        drafter_is_compared = any(_has_drafter(pair.old) for pair in self.pairs)
        if not self.pairs or (drafter_is_left_out and not drafter_is_compared):
            yield Problem(self._nothing_shared(), _SAME_OPTIONS)
            return
        for figure, skipped in self._skipped.items():
            if not any(check.figure == figure for check in self.checks):
                message = f"No setting has a {figure} that compares between the two files."
                next_step = f"{_SAME_OPTIONS} Or leave {figure} out of --fail-on."
                if skipped:
                    message += f" {skipped[0]}"
                yield Problem(message, next_step)
        for label, mix in self.mixes:
            if mix.verdict == "undecided":
                message = f"The captures hold too few like requests to clear {label}."
                yield Problem(message, "Capture for longer.")
        for check in self.checks:
            fall = f"The {check.figure} of {check.pair.old.label} fell by {-check.change:.1%}"
            if check.verdict == "noise_unknown" and not _is_unfit_speed(check):
                yield Problem(f"{fall}, and its noise is not known.", _TO_KNOW_NOISE[check.figure])
            elif check.verdict == "within_noise":
                yield Problem(
                    f"{fall}: beyond the limit, but within noise.", _what_would_decide(check)
                )

    def _nothing_shared(self) -> str:
        shared = "no setting with a drafter" if self.pairs else "no setting"
        old, new = _described(self.only_old), _described(self.only_new)
        return f"The files share {shared}. The old one has {old}. The new one has {new}."


def _unfinished(which: str, sides: Sequence[Side]) -> Iterator[Problem]:
    if any(map(is_of_unfinished_sweep, sides)):
        next_step = f"Run that sweep again with `--resume {sides[0].file}` to finish it."
        yield Problem(f"The {which} file is of an unfinished sweep.", next_step)


def _unfit_problems(changes: PairChanges, figure: str) -> Iterator[Problem]:
    """Problems with either measurement. A missed SLO or a growing queue counts only if new."""
    (old, old_reasons), (new, new_reasons) = changes.unfit
    unfit = [("old", old, reason) for reason in old_reasons if reason not in RULED_OUT]
    for reason in new_reasons:
        if reason not in RULED_OUT or reason not in old_reasons:
            unfit.append(("new", new, reason))
    for which, evidence, reason in unfit:
        if figure == "speed" or reason in _SPOILS_LENGTH:
            message = f"In the {which} file, {evidence.label} {UNFIT_WORDS[reason]}."
            yield Problem(message, REMEDIES.get(reason) or _see_report(evidence.file))


def _is_unfit_speed(check: GateCheck) -> bool:
    """Whether a speed has no interval because it is unfit, which has a problem of its own."""
    measured = [evidence.measured for evidence in check.pair if evidence.measured]
    return check.figure == "speed" and not all(measurement.is_sound for measurement in measured)


def _what_would_decide(check: GateCheck) -> str:
    """How much more evidence would decide a fall. Noise shrinks with its square root."""
    assert check.values.bounds
    fall = -math.log(check.values.ratio)
    noise = math.log(check.values.bounds[1]) + fall
    times = max((noise / fall) ** 2, _LEAST_MORE_EVIDENCE)
    if check.figure == "length":
        return f"If the fall is real, about {math.ceil(times):,} times the prompts would show it."
    old, new = check.pair.old.measured, check.pair.new.measured
    if not (old and new) or new.conditions.engine == "bench":
        return "Sweep both with `--launches 5`, which measures how two starts differ."
    launches = math.ceil(times * min(old.launches, new.launches))
    return f"If the fall is real, about `--launches {launches}` for both files would show it."


def _has_figure(evidence: Evidence, figure: str) -> bool:
    if figure == "length":
        return evidence.traffic.tally.mean_accepted_length is not None
    return bool(evidence.untimed_speed)


def _has_drafter(evidence: Evidence) -> bool:
    return evidence.setting.drafting.method != "none"


def _failed(launch: Launch | None) -> bool:
    return bool(launch and launch.ended and launch.ended.reason in ("failed", "died"))


def _see_report(file: str) -> str:
    return f"See why with `specview report {file}`."


def _described(settings: Sequence[Evidence]) -> str:
    labels = list(dict.fromkeys(evidence.label for evidence in settings))
    if len(labels) > _SETTINGS_NAMED:
        labels[_SETTINGS_NAMED:] = [f"{len(labels) - _SETTINGS_NAMED:,} more"]
    text = "; ".join(labels) or "no other"
    models = ", ".join(filter(None, dict.fromkeys(evidence.setting.model for evidence in settings)))
    return f"{text} on {models}" if models else text


def _check_data(check: GateCheck) -> dict[str, Any]:
    old, new = check.pair
    return {
        "setting": old.label,
        **old.setting.as_json(),
        "old_segments": list(old.segments),
        "new_segments": list(new.segments),
        "figure": check.figure,
        "old": check.values.old,
        "new": check.values.new,
        "change": check.change,
        "interval": check.interval,
        "limit": check.limit,
        "verdict": check.verdict,
    }
