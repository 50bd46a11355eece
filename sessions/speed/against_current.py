"""The part of a decision that holds the other settings against the one that runs today."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from specview.sessions.model.settings import Setting
from specview.sessions.speed.difference import Comparison, compare, overall_loss
from specview.sessions.speed.results import Contest, SettingResult

# Neighbouring ks differ too little ever to be told apart. So a setting that measured slower is no
# reason to doubt, once its interval rules out a gain of this size.
NEGLIGIBLE_GAIN = 1.05
_RIVALS_RELAUNCHED = 2


@dataclass(frozen=True, eq=False)
class AgainstCurrent:
    answer: Literal["switch", "keep", "undecided"]
    current: SettingResult
    best: SettingResult | None = None  # the setting to switch to, or else the nearest rival
    comparison: Comparison | None = None  # of the best with the current one
    untimed: tuple[SettingResult, ...] = ()  # the settings whose lack of a speed leaves it open
    hangs_on: tuple[Setting, ...] = ()  # further launches of these could decide it
    # The first of these decodes faster, and the second delivers more once prefill is included.
    trade_off: tuple[SettingResult, SettingResult] | None = None

    def as_json(self) -> dict[str, Any]:
        comparison = self.comparison
        return {
            "verdict": self.answer,
            "speedup": comparison and comparison.speedup,
            "interval": comparison and comparison.as_json()["interval"],
            "current": _row_json(self.current),
            "best": self.best and _row_json(self.best),
        }


def against_current(contest: Contest) -> AgainstCurrent | None:
    """None unless the sweep was told what runs today."""
    current = next((row for row in contest.rows if row.setting.rival == contest.current), None)
    if current is None:
        return None
    if not (current.measured and current.measured.is_sound):
        return AgainstCurrent("undecided", current, untimed=(current,))

    others = [row for row in contest.rows if row is not current]
    gains: dict[SettingResult, Comparison] = {}
    for row in sorted(others, key=lambda row: -row.speed):
        if row.measured and _can_replace(row, current):
            comparison = compare(row.measured, current.measured, looks=contest.looks)
            gains[row] = replace(comparison, rivals=len(others))

    def answer_with(best: SettingResult | None, answer: Any) -> AgainstCurrent:
        return AgainstCurrent(answer, current, best, gains[best] if best else None)

    trade_offs = {}
    for row, gain in gains.items():
        verdict = gain.ratio.verdict(gain.rivals)
        if _fails_its_load(current) and not _fails_its_load(row):
            return answer_with(row, "switch")
        if verdict == "faster" and overall_loss(gain.measured, gain.baseline):
            trade_offs[row] = (row, current)
        elif verdict == "faster":
            return answer_with(row, "switch")
        elif verdict == "slower" and overall_loss(gain.baseline, gain.measured):
            trade_offs[row] = (current, row)
    open_gains = {row: gain for row, gain in gains.items() if row not in trade_offs}
    if close := [row for row, gain in open_gains.items() if _may_gain(row, gain, current)]:
        ahead = [row for row in close if gains[row].speedup > 1][:_RIVALS_RELAUNCHED]
        hangs_on = (current.setting, *(row.setting for row in ahead or close))
        return replace(answer_with(close[0], "undecided"), hangs_on=hangs_on)
    if trade_offs:
        row = next(iter(trade_offs))
        return replace(answer_with(row, "undecided"), trade_off=trade_offs[row])
    nearest = next(iter(gains), None)
    untimed = _untimed(contest)
    if untimed or not contest.complete or current.misses:
        return replace(answer_with(nearest, "undecided"), untimed=untimed)
    return answer_with(nearest, "keep")


def _can_replace(row: SettingResult, current: SettingResult) -> bool:
    if not (row.measured and row.measured.is_sound):
        return False
    if {"missed_slo", "accepted_nothing"}.intersection(row.unfit):
        return False
    return "behind" not in row.unfit or "behind" in current.unfit


def _fails_its_load(row: SettingResult) -> bool:
    return "missed_slo" in row.unfit or "behind" in row.unfit


def _may_gain(row: SettingResult, gain: Comparison, current: SettingResult) -> bool:
    if current.setting.is_baseline:  # the same question as whether to speculate, so the same bar
        is_hopeless = row.comparison is not None and row.comparison.accepts_too_little
        return not is_hopeless and gain.ratio.verdict() != "slower"
    _, most = gain.ratio.bounds()
    return gain.speedup > 1 or most >= NEGLIGIBLE_GAIN


def _untimed(contest: Contest) -> tuple[SettingResult, ...]:
    """A k that fails is no choice, but a drafter that never ran may yet be the faster."""
    sound = [row for row in contest.rows if row.measured and row.measured.is_sound]
    tried = {row.setting.family for row in sound}
    return tuple(
        row
        for row in contest.rows
        if row not in sound and not (row.failure and row.setting.family in tried)
    )


def _row_json(row: SettingResult) -> dict[str, Any]:
    latency = row.latency
    p99 = None
    if latency:
        p99 = {name: times.percentile(99) for name, times in latency.distributions.items()}
    return row.setting.as_json() | {
        "options": row.setting.drafting.options,
        "throughput": latency and latency.throughput,
        "p99": p99,
        "command": row.command or None,
    }
