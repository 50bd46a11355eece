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
from specview.sessions.report.sweep.tables import (
    VERDICT_TONES,
    contest_name,
    marked_name,
    ranked,
    sound_comparison,
)
from specview.sessions.speed.difference import Verdict
from specview.sessions.speed.latency import TITLES, Limit
from specview.sessions.speed.outcome import SweepOutcome
from specview.sessions.speed.results import SettingResult
from specview.sessions.speed.unfit import UNFIT_WORDS
from specview.sessions.text.figures import duration, span, speed

_MOST_RIVALS = 6


def speedup_bars(outcome: SweepOutcome) -> list[Block]:
    """At one load, the fastest settings and their baseline. At several, each load's leader."""
    if not any(map(sound_comparison, outcome.rows)):
        return []
    against = outcome.servers[0] if outcome.servers else "no drafter"
    caption = f"Speed against {against}. In brackets: the 95% interval."
    if len(outcome.contests) > 1:
        caption = f"The leading setting's speed against {against}. In brackets: the 95% interval."
        bars = []
        for contest, decision in zip(outcome.contests, outcome.decisions, strict=True):
            row = decision.row_of(decision.leader)
            if row and sound_comparison(row):
                bar = _bar_of(outcome, row, contest_name(outcome, contest))
                bars.append(bar._replace(note=f"{bar.note} {marked_name(outcome, row)}"))
        if bars:
            bars.append(ChartBar(against, 1.0, note="1.00×"))
    else:
        rows = ranked(outcome.contests[0])
        rivals = [row for row in rows if sound_comparison(row)][:_MOST_RIVALS]
        baselines = {row.setting.baseline for row in rivals}
        shown = []
        for row in rows:
            if row in rivals or row in outcome.winners or row.setting in baselines:
                shown.append(row)
        bars = [_bar_of(outcome, row, marked_name(outcome, row)) for row in shown]
        if len({row.setting.variant for row in shown}) > 1 and not outcome.servers:
            caption += " Each variant has a baseline of its own."
    return [BarChart(bars, 1.0, caption)] if bars else []


def speedup_bar(
    label: str, value: float, interval: tuple[float, float] | None, verdict: Verdict
) -> ChartBar:
    note = f"{value:.2f}× ({span(interval) if interval else 'timed once'})"
    return ChartBar(label, value, interval, note, VERDICT_TONES[verdict])


def against_k(outcome: SweepOutcome, load: LoadLevel) -> list[Block]:
    rows = [row for row in outcome.at(load) if sound_comparison(row) and row.setting.k]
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
        if sound_comparison(row) and row.setting.load.traffic_label == load.traffic_label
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
    # By setting, then by `open_loop`: request rates and concurrencies are not joined in one stroke.
    strokes: dict[str, dict[bool, list[tuple[float, float]]]] = {}
    points = []
    for row in outcome.rows:
        latency = row.latency
        if latency and row.setting.load.context == load.context:
            seconds = latency.distributions[limit.metric].percentile(limit.percent)
            if seconds and latency.throughput:
                own = strokes.setdefault(outcome.names.rival_name(row.setting), {})
                own.setdefault(latency.open_loop, []).append((latency.throughput, seconds))
                points.append((latency.throughput, seconds))
    if not points:
        return []
    slowest, fastest = min(points)[0], max(points)[0]
    ticks = [(x, f"{speed(x)} tok/s") for x in (slowest, (slowest + fastest) / 2, fastest)]
    # A limit far above the points would squash them.
    is_near = 0 < limit.seconds < 2 * max(seconds for _, seconds in points)
    lines: dict[str, Sequence[Stroke]] = {name: [*own.values()] for name, own in strokes.items()}
    chart = LineChart(lines, ticks, duration, rule=("SLO", limit.seconds) if is_near else None)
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
    lines: dict[str, Sequence[Stroke]] = {name: [sorted(own)] for name, own in points.items()}
    return LineChart(lines, ticks, "{:.2f}×".format, y_range, ("baseline", 1.0))
