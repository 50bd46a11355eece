"""Did anything get worse? Each setting of a new file against the same one of an old file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from specview.sessions.analysis.configuration import split_settings
from specview.sessions.compare.gated import FIGURES
from specview.sessions.compare.pairing import Pair, Setting, pair_up
from specview.sessions.compare.sides import Side
from specview.sessions.errors import Problem
from specview.sessions.session import Launch

# within_noise and noise_unknown are falls beyond the limit.
Verdict = Literal["passed", "regressed", "within_noise", "noise_unknown"]
_SAME_OPTIONS = "Run the same sweep for both files: the same model, prompts, method, k and load."
_SETTINGS_NAMED = 6
_ROUNDING = 1e-9


class Check(NamedTuple):
    pair: Pair
    figure: str
    limit: float
    old: float
    new: float
    interval: tuple[float, float] | None  # of the change; all of a gate's hold together at 95%

    @property
    def change(self) -> float:
        return self.new / self.old - 1

    @property
    def verdict(self) -> Verdict:
        if self.change >= -self.limit - _ROUNDING:
            return "passed"
        if self.interval is None:
            return "noise_unknown"
        return "regressed" if self.interval[1] < 0 else "within_noise"


class Gate:
    def __init__(self, old: Sequence[Side], new: Sequence[Side], limits: Mapping[str, float]):
        self.limits, self._new = limits, new[0]
        self.pairs, self.only_old, self.only_new = pair_up(old, new)
        self.skipped: list[str] = []
        self._lost: list[Problem] = []
        due = [found for pair in self.pairs for found in self._comparable(pair)]
        self.checks = [_with_interval(check, len(due)) for check in due]
        self.regressions = [check for check in self.checks if check.verdict == "regressed"]
        self.problems = [*self._crashes(), *self._lost, *self._undecided()]

    @property
    def result(self) -> Literal["regressed", "undecided", "passed"]:
        return "regressed" if self.regressions else "undecided" if self.problems else "passed"

    @property
    def changed(self) -> dict[str, list[str | None]]:
        """What differs between the files, as the first pair that shows it has it."""
        differing = (split_settings([one.settings for one in pair])[1] for pair in self.pairs)
        return {name: both for found in reversed([*differing]) for name, both in found.items()}

    def as_data(self) -> dict[str, Any]:
        return {
            "result": self.result,
            "limits": dict(self.limits),
            "checks": list(map(_check_data, self.checks)),
            "problems": [problem.message for problem in self.problems],
            "skipped": self.skipped,
            "only_old": [one.title for one in self.only_old],
            "only_new": [one.title for one in self.only_new],
            "changed": self.changed,
        }

    def _comparable(self, pair: Pair) -> Iterator[Check]:
        for name, limit in self.limits.items():
            figure, title = FIGURES[name], pair.old.title
            if not (old := figure.value(pair.old)):
                continue
            if not (new := figure.value(pair.new)):
                message = f"{title} had a {name} in the old file, and has none in the new one."
                self._lost.append(Problem(message, self._see_report))
            elif obstacle := figure.obstacle(pair):
                self.skipped.append(f"The {name} of {title} is not compared: {obstacle}.")
            else:
                yield Check(pair, name, limit, old, new, None)

    def _crashes(self) -> Iterator[Problem]:
        """A setting that no longer runs has not passed, whatever the others did."""
        failed = filter(_failed, self._new.session.launches.values())
        planned = {(one.started.drafting.method, one.started.drafting.k) for one in failed}
        broken = [
            setting
            for setting in self.only_old
            if ((drafting := setting.sides[0].segment.drafting).method, drafting.k) in planned
        ]
        broken += [old for old, new in self.pairs if _died(new)]
        for setting in broken:
            if not _died(setting):
                message = f"{setting.title} ran in the old file, and failed in the new one."
                yield Problem(message, self._see_report)

    def _undecided(self) -> Iterator[Problem]:
        if not self.pairs or (
            any(one.drafts for one in self.only_old) and not any(p.old.drafts for p in self.pairs)
        ):
            yield Problem(self._nothing_shared(), _SAME_OPTIONS)
            return
        for name in self.limits:
            checks = [check for check in self.checks if check.figure == name]
            if not checks:
                message = f"No setting has a {name} that compares between the two files."
                yield Problem(message, f"{_SAME_OPTIONS} Or leave {name} out of --fail-on.")
            for check in checks:
                if check.verdict == "noise_unknown":
                    message = (
                        f"The {name} of {check.pair.old.title} fell by {-check.change:.1%}, "
                        "and its noise is not known."
                    )
                    yield Problem(message, FIGURES[name].to_know_noise)

    def _nothing_shared(self) -> str:
        shared = "no setting with a drafter" if self.pairs else "no setting"
        old, new = (_described(one) for one in (self.only_old, self.only_new))
        return f"The files share {shared}. The old one has {old}. The new one has {new}."

    @property
    def _see_report(self) -> str:
        return f"See why with `specview report {self._new.file}`."


def _with_interval(check: Check, checks: int) -> Check:
    found = FIGURES[check.figure].interval(check.pair, check.new / check.old, checks)
    return check._replace(interval=found and (found[0] - 1, found[1] - 1))


def _failed(launch: Launch | None) -> bool:
    return bool(launch and launch.ended and launch.ended.reason in ("failed", "died"))


def _died(setting: Setting) -> bool:
    last = setting.sides[-1]
    return _failed(last.session.launch_of(last.segment))


def _described(settings: Sequence[Setting]) -> str:
    titles = [*dict.fromkeys(one.title for one in settings)]
    more = [f"{len(titles) - _SETTINGS_NAMED:,} more"] * (len(titles) > _SETTINGS_NAMED)
    models = ", ".join(filter(None, dict.fromkeys(one.settings.get("model") for one in settings)))
    return "; ".join([*titles[:_SETTINGS_NAMED], *more] or ["no other"]) + (
        models and f" on {models}"
    )


def _check_data(check: Check) -> dict[str, Any]:
    old, new = check.pair
    started = old.sides[0].segment.started
    return {
        "setting": old.title,
        "method": started.drafting.method,
        "k": started.drafting.k,
        "concurrency": started.concurrency,
        "old_segments": [side.segment.id for side in old.sides],
        "new_segments": [side.segment.id for side in new.sides],
        "figure": check.figure,
        "old": check.old,
        "new": check.new,
        "change": check.change,
        "interval": check.interval,
        "limit": check.limit,
        "verdict": check.verdict,
    }
