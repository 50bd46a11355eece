"""A sweep's charts."""

import math
from collections.abc import Callable, Sequence

from specview.sessions.model.settings import LoadLevel, Setting
from specview.sessions.report.document import (
    BarChart,
    Block,
    ChartBar,
    LineChart,
    Stroke,
    section,
)
from specview.sessions.report.sweep.rows import VERDICT_TONES, contest_name, marked_name
from specview.sessions.speed.difference import Verdict
from specview.sessions.speed.latency import TITLES, Limit
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import SettingResult
from specview.sessions.speed.unfit import UNFIT_WORDS
from specview.sessions.text.figures import duration, span, speed

_MOST_RIVALS = 6


def speedup_bars(outcome: SweepOutcome) -> list[Block]:
    """Charts the fastest settings of a single load, or the leader of each of several loads."""
    if not any(row.sound_comparison for row in outcome.rows):
        return []
    against = outcome.servers[0] if outcome.servers else "no drafter"
    if len(outcome.contests) > 1:
        return _leader_bars(outcome, against)
    return _rival_bars(outcome, against)


def _leader_bars(outcome: SweepOutcome, against: str) -> list[Block]:
    bars = []
    for contest, decision in zip(outcome.contests, outcome.decisions, strict=True):
        row = decision.row_of(decision.leader)
        if row and row.sound_comparison:
            bar = _bar_of(outcome, row, contest_name(outcome, contest))
            bars.append(bar._replace(note=f"{bar.note} {marked_name(outcome, row)}"))
    if not bars:
        return []
    bars.append(ChartBar(against, 1.0, note="1.00×"))
    caption = f"The leading setting's speed against {against}. In brackets: the 95% interval."
    return [BarChart(bars, 1.0, caption)]


def _rival_bars(outcome: SweepOutcome, against: str) -> list[Block]:
    rows = outcome.contests[0].ranked
    rivals = [row for row in rows if row.sound_comparison][:_MOST_RIVALS]
    baselines = {row.setting.baseline for row in rivals}
    shown = []
    for row in rows:
        if row in rivals or row in outcome.winners or row.setting in baselines:
            shown.append(row)
    bars = [_bar_of(outcome, row, marked_name(outcome, row)) for row in shown]
    caption = f"Speed against {against}. In brackets: the 95% interval."
    if len({row.setting.variant for row in shown}) > 1 and not outcome.servers:
        caption += " Each variant has a baseline of its own."
    return [BarChart(bars, 1.0, caption)]


def speedup_bar(
    label: str, value: float, interval: tuple[float, float] | None, verdict: Verdict
) -> ChartBar:
    note = f"{value:.2f}× ({span(interval) if interval else 'timed once'})"
    return ChartBar(label, value, interval, note, VERDICT_TONES[verdict])


def against_k(outcome: SweepOutcome, load: LoadLevel) -> list[Block]:
    rows = [row for row in outcome.at(load) if row.sound_comparison and row.setting.k]
    ks = sorted({row.setting.k for row in rows if row.setting.k})
    if len(ks) < 2:
        return []
    ticks = [(k, f"k={k}") for k in ks]
    chart = _speedup_chart(rows, outcome.names.family_name, lambda setting: setting.k or 0, ticks)
    return section("Speed-up against k", [chart], load.label)


def against_context(outcome: SweepOutcome, load: LoadLevel) -> list[Block]:
    rows = [
        row
        for row in outcome.rows
        if row.sound_comparison and row.setting.load.traffic_label == load.traffic_label
    ]
    contexts = sorted({row.setting.load.context or 0 for row in rows})
    if len(contexts) < 2:
        return []
    ticks = [(math.log2(context or 1), f"{context:,}") for context in contexts]
    chart = _speedup_chart(
        rows, outcome.names.rival_name, lambda setting: math.log2(setting.load.context or 1), ticks
    )
    return section("Speed-up against context", [chart], load.traffic_label)


def against_latency(outcome: SweepOutcome, load: LoadLevel) -> list[Block]:
    """Charts throughput against the SLO's first limit, or else the median time per token."""
    if len({level.traffic_label for level in outcome.loads}) < 2:
        return []
    limit = outcome.slo[0] if outcome.slo else Limit("tpot", 50, 0)
    # A setting has one stroke for its request rates and another for its concurrencies.
    strokes: dict[str, dict[bool, list[tuple[float, float]]]] = {}
    points = []
    for row in outcome.rows:
        latency = row.latency
        if latency and row.setting.load.context == load.context:
            seconds = latency.distributions[limit.metric].percentile(limit.percent)
            if seconds and latency.throughput:
                by_open_loop = strokes.setdefault(outcome.names.rival_name(row.setting), {})
                by_open_loop.setdefault(latency.open_loop, []).append((latency.throughput, seconds))
                points.append((latency.throughput, seconds))
    if not points:
        return []
    slowest = min(throughput for throughput, _ in points)
    fastest = max(throughput for throughput, _ in points)
    ticks = [(x, f"{speed(x)} tok/s") for x in (slowest, (slowest + fastest) / 2, fastest)]
    # A limit far above the points would squash them.
    is_near = 0 < limit.seconds < 2 * max(seconds for _, seconds in points)
    rule = ("SLO", limit.seconds) if is_near else None
    lines: dict[str, Sequence[Stroke]] = {name: list(strokes[name].values()) for name in strokes}
    chart = LineChart(lines, ticks, duration, rule=rule)
    aside = (f"{TITLES[limit.metric]}, p{limit.percent:g}", load.context_label)
    return section("Throughput against latency", [chart], ", ".join(filter(None, aside)))


def _bar_of(outcome: SweepOutcome, row: SettingResult, label: str) -> ChartBar:
    bar = ChartBar(label, 1.0, note="1.00×")
    if comparison := row.comparison:
        bar = speedup_bar(label, comparison.speedup, comparison.interval, comparison.verdict)
    if row.unfit:
        bar = bar._replace(note=f"{bar.note}, {UNFIT_WORDS[row.unfit[0]]}", tone="quiet")
    return bar._replace(strong=row in outcome.winners)


def _speedup_chart(
    rows: Sequence[SettingResult],
    name_of: Callable[[Setting], str],
    x_of: Callable[[Setting], float],
    ticks: Sequence[tuple[float, str]],
) -> LineChart:
    points: dict[str, list[tuple[float, float]]] = {}
    speedups = [1.0]
    for row in rows:
        if row.comparison:
            speedup = row.comparison.speedup
            speedups.append(speedup)
            points.setdefault(name_of(row.setting), []).append((x_of(row.setting), speedup))
    # The axis ends at whole tenths.
    y_range = (math.floor(min(speedups) * 10) / 10, math.floor(max(speedups) * 10 + 1) / 10)
    lines: dict[str, Sequence[Stroke]] = {name: [sorted(points[name])] for name in points}
    return LineChart(lines, ticks, "{:.2f}×".format, y_range, ("baseline", 1.0))
