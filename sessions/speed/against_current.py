"""The part of a decision that holds the other settings against the one that runs today."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from specview.sessions.model.settings import Setting
from specview.sessions.speed.difference import Comparison, compare, overall_loss
from specview.sessions.speed.results import Contest, SettingResult, fastest_first
from specview.sessions.speed.undecided import still_unknown, to_relaunch

# Neighbouring ks differ too little ever to be told apart. So a setting that measured slower is no
# reason to doubt, once its interval rules out a gain of this size.
NEGLIGIBLE_GAIN = 1.05
SwitchAnswer = Literal["switch", "keep", "undecided"]


@dataclass(frozen=True, eq=False)
class AgainstCurrent:
    """Whether to switch from the setting that runs today, and to which."""

    answer: SwitchAnswer
    current: SettingResult
    best: SettingResult | None = None  # the setting to switch to, or else the nearest rival
    comparison: Comparison | None = None  # of the best with the current one
    untimed: tuple[SettingResult, ...] = ()  # the settings whose lack of a speed leaves it open
    hangs_on: tuple[Setting, ...] = ()  # further launches of these could decide it
    # The first of these decodes faster, and the second delivers more once prefill is included.
    trade_off: tuple[SettingResult, SettingResult] | None = None

    def as_json(self) -> dict[str, Any]:
        figures = self.comparison.as_json() if self.comparison else {}
        return {
            "verdict": self.answer,
            "speedup": figures.get("speedup"),
            "interval": figures.get("interval"),
            "current": _row_json(self.current),
            "best": _row_json(self.best) if self.best else None,
        }


def against_current(contest: Contest) -> AgainstCurrent | None:
    """Decides whether to switch. Returns None unless the sweep was told what runs today."""
    current = next(
        (row for row in contest.rows if row.setting.without_load == contest.current), None
    )
    if current is None:
        return None
    if not current.is_sound:
        return AgainstCurrent("undecided", current, untimed=(current,))
    gains = _gains_over(current, contest)

    def answer_with(best: SettingResult | None, answer: SwitchAnswer) -> AgainstCurrent:
        return AgainstCurrent(answer, current, best, gains[best] if best else None)

    # 1. Switch to the fastest setting that is clearly better.
    trade_offs = {}
    close = {}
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
        elif _may_gain(row, gain, current):
            close[row] = gain.speedup

    # 2. It stays open while another setting may still be better.
    if close:
        leader = next(iter(close))
        return replace(answer_with(leader, "undecided"), hangs_on=to_relaunch(current, close))
    if trade_offs:
        leader = next(iter(trade_offs))
        return replace(answer_with(leader, "undecided"), trade_off=trade_offs[leader])
    nearest = next(iter(gains), None)
    untimed = still_unknown(contest.rows, timed=[row for row in contest.rows if row.is_sound])
    if untimed or not contest.complete or current.misses:
        return replace(answer_with(nearest, "undecided"), untimed=tuple(untimed))

    # 3. Nothing is better.
    return answer_with(nearest, "keep")


def _gains_over(current: SettingResult, contest: Contest) -> dict[SettingResult, Comparison]:
    """Compares each setting that could replace the current one with it, the fastest first."""
    assert current.measured
    others = [row for row in contest.rows if row is not current]
    gains = {}
    for row in fastest_first(others):
        if row.measured and _can_replace(row, current):
            comparison = compare(row.measured, current.measured, looks=contest.looks)
            gains[row] = replace(comparison, rivals=len(others))
    return gains


def _can_replace(row: SettingResult, current: SettingResult) -> bool:
    if row.fell_behind and not current.fell_behind:
        return False
    return row.is_deployable


def _fails_its_load(row: SettingResult) -> bool:
    return "missed_slo" in row.unfit or row.fell_behind


def _may_gain(row: SettingResult, gain: Comparison, current: SettingResult) -> bool:
    """Whether a setting that is not clearly faster than the current one still might be."""
    if current.setting.is_baseline:  # the same question as whether to speculate, so the same bar
        return not row.accepts_too_little and gain.ratio.verdict() != "slower"
    _, high = gain.ratio.bounds()
    return gain.speedup > 1 or high >= NEGLIGIBLE_GAIN


def _row_json(row: SettingResult) -> dict[str, Any]:
    latency = row.latency
    p99 = None
    if latency:
        p99 = {name: times.percentile(99) for name, times in latency.distributions.items()}
    return row.setting.as_json() | {
        "options": row.setting.drafting.options,
        "throughput": latency.throughput if latency else None,
        "p99": p99,
        "command": row.command or None,
    }
