"""Acceptance by position, as a picture and as counts."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from specview.inspector.widgets.cards.card import Card, CardArea
from specview.sessions.acceptance.figures import LENGTH, PER_ROUND, SPEED, Figures
from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.model.tally import Tally
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.positions import PositionCurve, position_chart
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import UNKNOWN, number, percent, span

TITLE = "Acceptance by position"
_ROOMY = 14  # rows; with fewer, the figures go in the box's bottom border
_WITH_COUNTS = 26  # rows, plus one for each position, from which the counts show too
_SAMPLINGS_SHOWN = 3
_MORE = " · c: more"


@dataclass(frozen=True)
class ShownSetting:
    """A setting's whole traffic, as the cards draw it."""

    figures: Figures
    colour: int | None  # in the palette's series; None for the current one
    by_sampling: dict[str, Tally]

    def ink(self, palette: Palette) -> str:
        return palette.green if self.colour is None else palette.nth(self.colour)


def positions_card(settings: Sequence[ShownSetting], area: CardArea) -> Card:
    """Draws the position chart. The current setting is the first of `settings`."""
    if not settings:
        words = "How often the first, second, … draft token is accepted will show here."
        return Card(TITLE, area.note(words))
    width, height, palette = area
    figures = settings[0].figures
    tiles = _tiles(figures, width, palette) if height >= _ROOMY else []
    roomy = bool(tiles)
    by_sampling = _sampling_row(settings[0], width, palette)
    if roomy:
        above = [*tiles, *by_sampling, Text()]
        below = [_summary(setting, palette) for setting in settings[1:]]
    else:
        above = by_sampling
        below = _legend_row(settings, palette)
    if height >= _WITH_COUNTS + (figures.k or 0):
        below += [Text(), *_table(settings[:1], palette, width)]
    chart = CardArea(width, height - len(above) - len(below), palette)
    title = f"{TITLE} · {one_line(figures.label, 40)}"
    if not roomy and len(title + _MORE) <= width - 2:  # a narrow key bar has no room for it
        title += _MORE
    foot = "% of rounds · whiskers: 95% interval" if roomy else _figures_in_a_line(figures, width)
    return Card(title, [*above, *_chart(settings, chart), *below], foot)


def counts_card(settings: Sequence[ShownSetting], area: CardArea) -> Card:
    if not settings:
        return Card("Counts", area.note("No round has run yet."))
    width, _, palette = area
    figures = settings[0].figures
    notes = ["Conditional counts only the rounds that reached the position."]
    if figures.tokens_per_round:
        gives = f"A round gives {PER_ROUND.value(figures)} tokens"
        if figures.round_times:
            gives += f", and takes {figures.round_times}"
        notes.append(f"{gives}.")
    if figures.caveat:
        notes.append(figures.caveat)
    rows = _table(settings, palette, width)
    rows += [_summary(setting, palette) for setting in settings[1:]]
    rows += [Text(), *wrapped(Text(" ".join(notes), palette.muted), width)]
    return Card(f"Counts · {one_line(figures.label, 40)}", rows)


def _chart(settings: Sequence[ShownSetting], area: CardArea) -> list[Text]:
    width, height, palette = area
    curves = [
        PositionCurve(setting.figures.position_estimates, setting.ink(palette))
        for setting in settings
    ]
    if any(curve.rates for curve in curves):
        return position_chart(curves, width, height, palette, palette.surface)
    known = settings[0].figures.accepted_per_position is not None
    rows = area.note("Nothing has been drafted yet." if known else "This source has no positions.")
    return rows + [Text()] * (height - len(rows))


def _tiles(figures: Figures, width: int, palette: Palette) -> list[Text]:
    """Returns two rows with the three main figures, or no row if they do not fit."""
    counts = "no counts"
    if figures.drafted is not None:
        counts = f"{number(figures.accepted)}/{number(figures.drafted)} drafted"
    interval = figures.mean_accepted_length_interval
    tiles = [
        (percent(figures.acceptance_rate), "accepted", counts, palette.green),
        (
            LENGTH.value(figures),
            LENGTH.label,
            f"95%: {span(interval)}" if interval else "",
            palette.accent,
        ),
        (SPEED.value(figures), "tok/s", SPEED.note(figures), palette.blue),
    ]
    widths = [max(len(value) + 1 + len(name), len(note)) for value, name, note, _ in tiles]
    gap = (width - sum(widths)) // len(tiles)
    if gap < 2:
        return []
    values = Text(" " * (gap // 2))
    notes = Text(" " * (gap // 2), palette.muted)
    for (value, name, note, colour), tile_width in zip(tiles, widths, strict=True):
        values.append(value, f"bold {colour}")
        values.append(f" {name}".ljust(tile_width + gap - len(value)))
        notes.append(note.ljust(tile_width + gap))
    return [values, notes]


def _figures_in_a_line(figures: Figures, width: int) -> str:
    """Returns the fullest summary that fits, since a figure cut short would be a false one."""
    rate = percent(figures.acceptance_rate)
    length = f"length {LENGTH.value(figures)}"
    counts = f"{number(figures.accepted)}/{number(figures.drafted)}"
    speed = f"{SPEED.value(figures)} tok/s {SPEED.note(figures)}".rstrip()
    lines = (
        f"{rate} accepted ({counts}) · {length} · {speed}",
        f"{rate} ({counts}) · {length} · {speed}",
        f"{rate} accepted ({counts}) · {length}",
        f"{rate} accepted · {length}",
    )
    return next((line for line in lines if len(line) <= width - 2), "")


def _sampling_row(setting: ShownSetting, width: int, palette: Palette) -> list[Text]:
    """Returns a row with each sampling's acceptance, if the setting served several."""
    parts = list(setting.by_sampling.items())
    if len(parts) < 2:
        return []
    if len(parts) > _SAMPLINGS_SHOWN:
        others = Tally.total(tally for _, tally in parts[_SAMPLINGS_SHOWN - 1 :])
        parts = [*parts[: _SAMPLINGS_SHOWN - 1], ("others", others)]
    cells = (
        Text.assemble(
            (f"{name} ", palette.muted),
            percent(tally.acceptance_rate),
            (f" {tally.accepted:,}/{tally.drafted:,}", palette.muted),
        )
        for name, tally in parts
    )
    line = Text(" · ", palette.muted).join(cells)
    line.pad_left(max((width - line.cell_len) // 2, 0))
    return [Text.assemble(line)]


def _legend_row(settings: Sequence[ShownSetting], palette: Palette) -> list[Text]:
    """Returns a row that names the earlier settings in their colours, if there are any."""
    if len(settings) < 2:
        return []
    names = [
        Text(f"▌{one_line(setting.figures.label, 24)}", setting.ink(palette))
        for setting in settings[1:]
    ]
    return [Text.assemble(("earlier: ", palette.muted), Text(" ").join(names))]


def _summary(setting: ShownSetting, palette: Palette) -> Text:
    figures = setting.figures
    rate = percent(figures.acceptance_rate)
    words = f"  {rate} accepted, length {LENGTH.value(figures)}, {SPEED.value(figures)} tok/s"
    name = f"▌{one_line(figures.label, 40)}"
    return Text.assemble((name, setting.ink(palette)), (words, palette.muted))


def _table(settings: Sequence[ShownSetting], palette: Palette, width: int) -> list[Text]:
    """Returns the counts by position. Columns that do not fit are left out, from the right."""
    figures = settings[0].figures
    depth = max(len(setting.figures.per_position or ()) for setting in settings)
    if not depth:
        return []
    counts = figures.accepted_per_position or ()
    columns = [(["", *map(str, range(1, depth + 1))], palette.muted)]
    hits = [f"{count:,}/{figures.rounds or 0:,}" for count in counts]
    columns += _rate_columns("accepted", figures.position_estimates, ("rounds", hits), palette)
    if figures.reached_per_position is not None:
        reached = ("reached", [f"{count:,}" for count in figures.reached_per_position])
        columns += _rate_columns("conditional", figures.conditional_estimates, reached, palette)
    for setting in settings[1:]:
        rates = map(percent, setting.figures.per_position or ())
        columns.append(([f"k={number(setting.figures.k)}", *rates], setting.ink(palette)))
    heading = Text()
    rows = [Text() for _ in range(depth)]
    gap = 2 if width > 70 else 1
    for (title, *cells), style in columns:
        column_width = max(map(len, [title, *cells]))
        if heading:
            column_width += gap
        if len(heading) + column_width > width:
            break
        heading.append(title.rjust(column_width), palette.muted if style == "bold" else style)
        for position, row in enumerate(rows):
            cell = cells[position] if position < len(cells) else ""
            row.append(cell.rjust(column_width), style)
    return [heading, *rows]


def _rate_columns(
    title: str,
    estimates: Sequence[Estimate | None],
    counts: tuple[str, list[str]],
    palette: Palette,
) -> list[tuple[list[str], str]]:
    """Returns three columns, each with its style: the rates, their intervals and their counts."""
    rates = []
    spans = []
    for estimate in estimates:
        if estimate:
            rates.append(percent(estimate.value))
            spans.append(f"{estimate.low * 100:.0f}–{estimate.high * 100:.0f}")
        else:
            rates.append(UNKNOWN)
            spans.append("")
    counts_title, count_cells = counts
    return [
        ([title, *rates], "bold"),
        (["95%", *spans], palette.muted),
        ([counts_title, *count_cells], palette.muted),
    ]
