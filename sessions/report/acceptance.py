"""Acceptance of each setting's pooled traffic: in full for a few settings, a row each for many."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specview.sessions.acceptance.catalogue import CREDIT
from specview.sessions.acceptance.figures import (
    COLUMNS,
    PER_ROUND,
    SPEED,
    Figures,
    figures_by_sampling,
    figures_of,
    setting_figures,
)
from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.findings import Finding
from specview.sessions.findings.health import health_of
from specview.sessions.model.session import Session
from specview.sessions.model.traffic import SettingTraffic
from specview.sessions.report.document import (
    Block,
    Cell,
    FactList,
    Heading,
    Phrase,
    PositionChart,
    Sentence,
    ShareShade,
    Table,
    TableColumn,
    TableRow,
    Tone,
    Words,
)
from specview.sessions.text.figures import UNKNOWN, percent, plural, span, speed

HEALTH_TONES: dict[str, Tone] = {
    "healthy": "good",
    "weak": "caution",
    "faulty": "bad",
    "undecided": "quiet",
}
_MOST_SETTINGS_IN_FULL = 4
_ROWS_SHOWN = 100
_MOST_CHARTED = 6
_POSITIONS_SHADED = 16
_NOT_AVAILABLE = "not available from this source"
_SPEED_NOTES = {
    "fair": "while decoding, measured as deployed",
    "indicative": "indicative only",
    "observed": "observed under the server's own traffic",
}


def position_chart(shown: Sequence[Figures]) -> list[Block]:
    """One chart of the settings that drafted most, or none if the source has no positions."""
    known = [figures for figures in shown if any(figures.position_estimates)]
    by_size = sorted(range(len(known)), key=lambda index: -(known[index].drafted or 0))
    curves: dict[str, Sequence[Estimate | None]] = {}
    for index in sorted(by_size[:_MOST_CHARTED]):
        figures = known[index]
        name = figures.label
        if name in curves:
            name += f" (launch {figures.launch})"
        curves[name] = figures.position_estimates
    return [PositionChart(curves)] if curves else []


def setting_blocks(
    session: Session, findings: Sequence[Finding], *, by_sampling: bool, with_speed: bool
) -> list[Block]:
    """A section for each setting. Leave out the speeds where a sweep's table has given them."""
    described: list[tuple[Figures, Words]] = []
    for traffic in session.traffic:
        if by_sampling:
            described += [(figures, "") for figures in figures_by_sampling(session, traffic)]
        else:
            described.append((setting_figures(session, traffic), _health(traffic, findings)))
    if not with_speed:
        described = [(figures, health) for figures, health in described if figures.k != 0]
    shown = [figures for figures, _ in described]
    if len(shown) > _MOST_SETTINGS_IN_FULL:
        return _many_settings(shown, with_speed)
    blocks: list[Block] = []
    for figures, health in described:
        facts: list[tuple[str, Words]] = [*_acceptance_facts(figures)]
        if with_speed:
            facts += _time_facts(figures)
        if health:
            facts.append(("Health", health))
        blocks += [Heading(figures.label), FactList(facts), *_position_table(figures)]
    if not by_sampling and any(len(traffic.tally_by_sampling()) > 1 for traffic in session.traffic):
        hint = "The requests differ in sampling: `specview report --by-sampling` splits them."
        blocks.append(Sentence(hint, "quiet"))
    return blocks + _credit(shown)


def segment_blocks(session: Session) -> list[Block]:
    """A section for every segment, with all of its figures."""
    shown = [figures_of(session, segment) for segment in session.segments.values()]
    blocks: list[Block] = []
    for figures in shown:
        where = f"segment {figures.segment}"
        if len(session.launches) > 1:
            where += f", launch {figures.launch}"
        title = figures.label
        if (figures.concurrency or 1) > 1:
            title += f", concurrency {figures.concurrency}"
        facts = FactList([*_acceptance_facts(figures), *_time_facts(figures)])
        blocks += [Heading(title, where), facts, *position_chart([figures])]
        blocks += _position_table(figures)
    return blocks + _credit(shown)


def figures_table(shown: Sequence[Figures], *, with_speed: bool = True) -> Table:
    chosen = [column for column in COLUMNS if with_speed or column is not SPEED]
    columns = [TableColumn(column.label, optional=column is PER_ROUND) for column in chosen]
    rows = []
    for figures in shown:
        cells = [column.cell(figures) for column in chosen]
        rows.append(TableRow([figures.label, *cells]))
    return Table([TableColumn("setting", "<"), *columns], rows)


def interval_in_points(estimate: Estimate) -> str:
    """A rate's interval in percentage points, as in "61–68"."""
    return f"{100 * estimate.low:.0f}–{100 * estimate.high:.0f}"


def _estimate_cells(estimate: Estimate | None) -> tuple[str, str]:
    if estimate is None:
        return UNKNOWN, ""
    return percent(estimate.value, 1), interval_in_points(estimate)


def shaded_positions(
    curves: Sequence[Sequence[float]],
) -> tuple[list[TableColumn], list[list[Cell]]]:
    """A column for each of the first draft positions, and each curve's cells under them."""
    deepest = max(map(len, curves), default=0)
    depth = min(deepest, _POSITIONS_SHADED)
    group = "% at position" if depth == deepest else f"% at the first {depth} positions"
    columns = [TableColumn(f"{position} ", group=group) for position in range(1, depth + 1)]
    rows = []
    for curve in curves:
        cells: list[Cell] = [ShareShade(share) for share in curve[:depth]]
        cells += [""] * (depth - len(cells))
        rows.append(cells)
    return columns, rows


def _health(traffic: SettingTraffic, findings: Sequence[Finding]) -> Words:
    health = health_of(traffic, findings)
    return Phrase(health.sentence, HEALTH_TONES[health.verdict]) if health else ""


def _credit(shown: Sequence[Figures]) -> list[Block]:
    if any(figures.amd_study for figures in shown):
        return [Sentence(f"AMD's figures: {CREDIT}", "quiet")]
    return []


def _acceptance_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    if figures.drafter:
        yield "Drafter", figures.drafter
    stated = (figures.mean_accepted_length, figures.acceptance_rate, figures.per_position)
    if figures.drafted is None and any(value is not None for value in stated):
        yield from _stated_facts(figures)
        return
    if not (figures.drafted or figures.rounds):
        if figures.k != 0:
            yield "Acceptance", _NOT_AVAILABLE if figures.drafted is None else "nothing was drafted"
        return
    length = _NOT_AVAILABLE
    if figures.rounds:
        interval = figures.mean_accepted_length_interval
        spread = f" (95%: {span(interval)})" if interval else ""
        rounds = plural(figures.rounds, "round")
        length = f"{figures.mean_accepted_length:.2f}{spread} over {rounds} with a draft"
    yield "Accepted length", length
    if study := figures.amd_study:
        yield "Is this normal?", f"{study.sentence} Other prompts give other lengths."
    counts = f"{figures.accepted:,} of {figures.drafted:,} drafted"
    yield "Acceptance rate", f"{percent(figures.acceptance_rate, 1)}: {counts}"
    if figures.per_position is None:
        yield "By position", _NOT_AVAILABLE


def _stated_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    """The facts of a source that states rates, without the counts behind them."""
    length, rate = figures.mean_accepted_length, figures.acceptance_rate
    yield "Accepted length", f"{length:.2f}" if length else _NOT_AVAILABLE
    yield "Acceptance rate", _NOT_AVAILABLE if rate is None else percent(rate, 1)
    positions = "  ".join(percent(share, 1) for share in figures.per_position or ())
    yield "By position", positions or _NOT_AVAILABLE
    yield "Counts", "none: these are means of the rates that it states, and have no interval"


def _time_facts(figures: Figures) -> Iterator[tuple[str, str]]:
    if rounds := figures.all_rounds:
        yield "Tokens per round", f"{PER_ROUND.value(figures)} over all {plural(rounds, 'round')}"
    rate = figures.tokens_per_second
    note = _SPEED_NOTES.get(figures.speed_kind or "")
    yield "Speed", f"{speed(rate)} tokens/s, {note}" if rate else _NOT_AVAILABLE
    if figures.round_times:
        yield "Time per round", figures.round_times


def _position_table(figures: Figures) -> list[Block]:
    if not (figures.per_position and figures.accepted_per_position):
        return []
    curve, counts = figures.position_estimates, figures.accepted_per_position
    titles = ["position", "accepted", "95%", "rounds"]
    rows: list[list[Cell]] = []
    for position, (estimate, count) in enumerate(zip(curve, counts, strict=True), 1):
        rows.append([str(position), *_estimate_cells(estimate), f"{count:,}"])
    key = []
    if reached := figures.reached_per_position:
        titles += ["conditional", "95%", "reached"]
        for row, estimate, count in zip(rows, figures.conditional_estimates, reached, strict=True):
            row += [*_estimate_cells(estimate), f"{count:,}"]
    else:
        drafts_were_full = figures.drafted == (figures.rounds or 0) * len(curve)
        cause = "part of the draft went unverified" if drafts_were_full else "draft lengths vary"
        key.append(f"Conditional acceptance is {_NOT_AVAILABLE}: {cause}.")
    if figures.caveat:
        key.append(figures.caveat)
    columns = [TableColumn(title) for title in titles]
    return [Table(columns, [TableRow(cells) for cells in rows], key)]


def _many_settings(all_figures: list[Figures], with_speed: bool) -> list[Block]:
    """A row for each setting. A fleet's replicas are sorted, with those that never drafted last."""
    aside = ""
    if len({figures.replica for figures in all_figures}) > 1:
        all_figures = sorted(
            all_figures, key=lambda figures: (not figures.drafted, figures.acceptance_rate or 0)
        )
        aside = "lowest acceptance first"
    shown = all_figures[:_ROWS_SHOWN]
    key = ["In brackets: 95% intervals. `specview report --all` prints every segment in full."]
    if len(all_figures) > len(shown):
        key.insert(0, f"{len(all_figures) - len(shown):,} more are not shown.")
    table = replace(figures_table(shown, with_speed=with_speed), key=key)
    blocks: list[Block] = [Heading(plural(len(all_figures), "setting"), aside), table]
    drafting = [figures for figures in shown if figures.per_position]
    if drafting:
        columns, shades = shaded_positions([figures.per_position or () for figures in drafting])
        rows = []
        for figures, cells in zip(drafting, shades, strict=True):
            rows.append(TableRow([figures.label, *cells]))
        blocks.append(Table([TableColumn("setting", "<"), *columns], rows))
    return blocks
