"""A race: the table of its drafters, and their acceptance by position."""

from string import ascii_uppercase

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from specview.inspector.widgets.cards.card import Card, CardArea
from specview.sessions.acceptance.intervals import Estimate
from specview.sessions.report.drawing.bars import block
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.positions import PositionCurve, position_chart
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import UNKNOWN, number, percent
from specview.sessions.whatif.race import RaceRanking
from specview.sessions.whatif.settings import RacePlace

_FIGURE_WIDTH = len("  tok/round")
_DETAILS_HEADING = "  length  accepted  basis    "
_WIDEST_CELL = 13
_SHORTEST_BAR = 8
_LONGEST_NAME = 28
_DEEPEST_TINT = 0.4
_NARROWEST_CELL = len(" ~2.04 ")


def standings_card(ranking: RaceRanking, picked: int, area: CardArea) -> Card:
    """The drafters, the best first. Each keeps its colour as the order changes."""
    width, _, palette = area
    names = [one_line(ranking.table.name(row), _LONGEST_NAME) for row in ranking.rows]
    beside_name = width - len("▸ A ") - _FIGURE_WIDTH
    name_width = min(max(map(cell_len, [*names, "drafter"])), beside_name)
    spare = beside_name - name_width - 1
    detailed = spare >= _SHORTEST_BAR + len(_DETAILS_HEADING)
    bar_width = spare - len(_DETAILS_HEADING) if detailed else spare
    heading = f"    {'drafter':{name_width}}{'tok/round':>{_FIGURE_WIDTH}} {'':{bar_width}}"
    lines = [Text(heading + _DETAILS_HEADING if detailed else heading, palette.muted)]
    most = ranking.rows[0].per_round
    for index, (drafter, row) in enumerate(zip(ranking.order, ranking.rows, strict=True)):
        colour = palette.nth(drafter)
        name = Text(names[index], colour)
        name.truncate(name_width, overflow="ellipsis", pad=True)
        figure = UNKNOWN
        bar = Text()
        if ranking.race.total.tokens:
            figure = f"{row.per_round:.2f}" if row.exact else f"~{row.per_round:.2f}"
            bar = block(row.per_round / most, bar_width, colour)
        bar.pad_right(bar_width - len(bar))
        cursor = "▸ " if index == picked else "  "
        line = Text.assemble(cursor, (f"{_letter(index)} ", f"bold {colour}"), name)
        line.append(f"{figure:>{_FIGURE_WIDTH}} ", "bold").append_text(bar)
        if detailed:
            length = number(row.figures.mean_accepted_length, 2)
            line.append(f"{length:>8}{percent(row.figures.acceptance_rate):>10}")
            line.append(f"  {'exact' if row.exact else 'estimated':9}", palette.muted)
        if index == picked:
            line.stylize_before(f"bold on {palette.panel}")
        line.stylize(Style(meta={"row": index}))
        lines.append(line)
    foot = ranking.subject
    if not detailed and not all(row.exact for row in ranking.rows):
        foot = "~ estimated"
    return Card(f"Race at k={ranking.k}", lines, foot, picked + 1)


def race_chart_card(ranking: RaceRanking, picked: int, area: CardArea) -> Card:
    """Every drafter's acceptance by position, in the table's order. The picked one stands out."""
    title = "Acceptance by position"
    if not ranking.race.total.tokens:
        return Card(title, area.note("Each drafter's acceptance will show here."))
    curves = [
        _curve(ranking, index, index == picked, area.palette) for index in range(len(ranking.rows))
    ]
    rows = position_chart(curves, area.width, area.height, area.palette)
    rates = _shares_of_all_rounds(ranking, picked)
    foot = f"{_letter(picked)}, of all rounds:"
    for rate in rates:
        if len(foot) + len(" 100%") > area.width - 2:
            break
        foot += f" {percent(rate)}"
    return Card(title, rows, foot if rates else "")


def race_counts_card(ranking: RaceRanking, picked: int, area: CardArea) -> Card:
    """The picked drafter's counts, and why they are estimates if they are."""
    row = ranking.rows[picked]
    figures, palette = row.figures, area.palette
    lines = [Text("position  accepted  rounds", palette.muted)]
    for position, count in enumerate(figures.accepted_per_position or (), 1):
        line = Text(f"{position:>8}", palette.muted)
        line.append(f"{percent(count / (figures.rounds or 1)):>10}", f"bold {palette.text}")
        lines.append(line.append(f"  {count:,}/{figures.rounds or 0:,}"))
    for doubt in row.doubts:
        lines += [Text(), *wrapped(Text(doubt, palette.muted), area.width)]
    return Card(f"Counts · {one_line(ranking.table.name(row), _LONGEST_NAME)}", lines)


def every_k_card(ranking: RaceRanking, picked: int, area: CardArea) -> Card:
    """Each drafter's tokens a round at each k. Those ks that fit are around the chosen one."""
    title = "Tokens a round, at each k"
    race, palette = ranking.race, area.palette
    if not race.total.tokens:
        return Card(title, area.note("What a longer draft gains will show here."))
    names = [one_line(ranking.table.name(row), area.width // 3) for row in ranking.rows]
    name_width = max(map(cell_len, names)) + len("▸ ")
    fitting = max((area.width - name_width) // _NARROWEST_CELL, 1)
    first = max(min(ranking.k - fitting // 2, race.k - fitting + 1), 1)
    ks = range(first, min(first + fitting, race.k + 1))
    cell = min((area.width - name_width) // len(ks), _WIDEST_CELL)
    best_gain = race.total.tokens / race.total.rounds(ranking.order[0], race.k) - 1
    heading = Text(" " * name_width)
    for k in ks:
        heading.append(f" k={k}".center(cell), "bold" if k == ranking.k else palette.muted)
    lines = [heading]
    for index, drafter in enumerate(ranking.order):
        colour = palette.nth(drafter)
        line = Text.assemble("▸ " if index == picked else "  ", (names[index], colour))
        line.truncate(name_width, pad=True)
        for k in ks:
            per_round = race.total.tokens / race.total.rounds(drafter, k)
            mark = "~" if race.sampled or RacePlace(race, drafter).doubt_at(k) else ""
            gain = min(max(per_round - 1, 0) / (best_gain or 1), 1)
            style = f"{palette.text} on {palette.faded(colour, 1 - _DEEPEST_TINT * gain)}"
            if k == ranking.k:
                style = f"bold {style}"
            line.append(" ").append(f"{mark:1}{per_round:.2f} ".center(cell - 1), style)
        line.stylize(Style(meta={"row": index}))
        lines.append(line)
    return Card(title, lines, "~ estimated" if any("~" in line.plain for line in lines) else "")


def _curve(ranking: RaceRanking, index: int, is_picked: bool, palette: Palette) -> PositionCurve:
    colour = palette.nth(ranking.order[index])
    track = palette.panel if is_picked else ""
    # The whiskers of so many columns would hide them. The report has the intervals.
    rates = [Estimate(rate, rate, rate) for rate in _shares_of_all_rounds(ranking, index)]
    return PositionCurve(rates, colour, _letter(index), track)


def _shares_of_all_rounds(ranking: RaceRanking, index: int) -> list[float]:
    """Rounds with no draft count too, or a drafter that seldom guesses would look the equal."""
    rounds = ranking.race.total.outcomes(ranking.order[index], ranking.k).total()
    return [count / rounds for count in ranking.rows[index].figures.accepted_per_position or ()]


def _letter(row: int) -> str:
    return ascii_uppercase[row % len(ascii_uppercase)]
