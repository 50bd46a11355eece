"""A comparison's tables, which the screen shares, and its printed page."""

from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from specview.inspector.printing.page import PALETTE, Page
from specview.sessions.analysis.configuration import title_of
from specview.sessions.analysis.segment_figures import COLUMNS, RATE, Column
from specview.sessions.compare.comparison import Change, Comparison, Difference
from specview.sessions.compare.race import Race
from specview.sessions.compare.sides import Side
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import UNKNOWN, number, percent
from specview.sessions.text import one_line

HOW_TO_READ = (
    "In brackets: 95% intervals. ▲ ▼ beyond noise, ≈ within it, ? noise unknown. "
    "Accepted length is not a speed-up. Speed intervals come from one launch a side, and two "
    "starts of a server can differ by more: `specview sweep` measures that."
)
_RACES_PRINTED = 3


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[Text]]
    align: str  # < or > for each column


def name_of(side: Side, comparison: Comparison, palette: Palette) -> Text:
    colour = palette.nth(comparison.sides.index(side))
    return Text.assemble((side.letter, f"bold {colour}"), " ", one_line(title_of(side.segment)))


def figures(comparison: Comparison, palette: Palette) -> Grid:
    def cell(column: Column, side: Side) -> Text:
        note = column.note(side.figures)
        return Text.assemble(column.value(side.figures), (note and f" {note}", palette.muted))

    columns = [column for column in COLUMNS if column is not RATE]  # it does not compare across k
    rows = [
        [name_of(side, comparison, palette), *(cell(column, side) for column in columns)]
        for side in comparison.sides
    ]
    return Grid(["", *(column.label for column in columns)], rows, "<" + ">" * len(columns))


def differences(comparison: Comparison, palette: Palette) -> Grid:
    """Against the reference, and then against the same setting in the first file."""
    reference = comparison.reference
    alike = [found for found in comparison.like_settings if found.reference is not reference]

    def name(found: Difference) -> Text:
        whole = name_of(found.side, comparison, palette)
        if found.reference is reference:
            return whole
        return whole[:2] + Text(f"against {found.reference.letter}")

    rows = [
        [
            name(found),
            _change(found.accepted_length, "{:+.2f}", "", palette),
            _change(found.speed_ratio, "{:.2f}", "×", palette)
            + Text(f" {found.speed_kind}" if found.speed_ratio else "", palette.muted),
        ]
        for found in (*comparison.differences, *alike)
    ]
    return Grid([f"against {reference.letter}", "accepted length", "speed"], rows, "<<<")


def positions(comparison: Comparison, palette: Palette) -> Grid:
    """A row for each side and position, so that any k and any number of sides fit."""
    changes = {found.side.letter: found.per_position for found in comparison.differences}
    curves = [(side, side.figures.position_estimates) for side in comparison.sides]
    rows = []
    for at in range(max(len(curve) for _, curve in curves)):
        label = str(at + 1)
        for side, curve in curves:
            if at < len(curve) and (found := curve[at]):
                rate = Text(percent(found.value).rjust(4))
                rate.append(f" ({percent(found.low)}–{percent(found.high)})", palette.muted)
                ours = changes.get(side.letter, [])
                gap = _change(ours[at], "{:+.0%}", "", palette) if at < len(ours) else Text()
                rows.append([Text(label), name_of(side, comparison, palette), rate, gap])
                label = ""
    against = f"against {comparison.reference.letter}, in points"
    return Grid(["position", "", "accepted", against], rows, "><<<")


def settings(comparison: Comparison, palette: Palette) -> list[tuple[str, Text]]:
    """Each differing setting, with a line for each of its values and the sides that have it."""
    lines = []
    for name, values in comparison.differing.items():
        for count, value in enumerate(dict.fromkeys(values)):
            line = Text()
            for at, side in enumerate(comparison.sides):
                if values[at] == value:
                    line.append(f"{side.letter} ", f"bold {palette.nth(at)}")
            line.rstrip()
            line.append(f": {one_line(value or UNKNOWN)}")
            lines.append(("" if count else one_line(name, 28), line))
    return lines or [("", Text("Nothing that was recorded."))]


def finish_line(race: Race, comparison: Comparison, palette: Palette) -> Grid:
    rows = [
        [
            name_of(lane.side, comparison, palette),
            Text(f"{lane.seconds:.2f}"),
            Text(number(lane.request.tokens)),
            Text(number(len(lane.request.rounds))),
        ]
        for lane in sorted(race.lanes, key=lambda lane: lane.seconds)
    ]
    return Grid(["", "seconds", "tokens", "rounds"], rows, "<>>>")


def _change(change: Change | None, pattern: str, unit: str, palette: Palette) -> Text:
    if change is None:
        return Text(UNKNOWN, palette.muted)
    value = pattern.format(change.value) + unit
    if change.beyond_noise is None:
        return Text(f"? {value}")
    if not change.beyond_noise:
        text = Text(f"≈ {value}")
    elif change.value > change.neutral:
        text = Text.assemble((f"▲ {value}", f"bold {palette.green}"))
    else:
        text = Text.assemble((f"▼ {value}", f"bold {palette.red}"))
    bounds = f" ({pattern.format(change.low)} to {pattern.format(change.high)})"
    return text.append(bounds, palette.muted)


def print_comparison(console: Console, comparison: Comparison) -> None:
    page = Page(console)
    page.heading("Compared")
    page.facts([(side.letter, side.source) for side in comparison.sides])
    page.gap()
    page.table(*figures(comparison, PALETTE))
    if comparison.caveats:
        page.heading("Warnings")
        for caveat in comparison.caveats:
            page.say(caveat.message, Text("! ", PALETTE.yellow))
    page.heading("Differences")
    page.table(*differences(comparison, PALETTE))
    page.gap()
    page.say(Text(HOW_TO_READ, "dim"))
    if (by_position := positions(comparison, PALETTE)).rows:
        page.heading("Acceptance by position")
        page.table(*by_position)
    page.heading("What differs in their configuration")
    page.facts(settings(comparison, PALETTE))
    races = comparison.races
    for count, race in enumerate(races[:_RACES_PRINTED], 1):
        page.heading("The same prompt, in decode time", f"{count} of {len(races)}")
        page.say(Text(one_line(race.prompt.text, page.width - 2), "dim"))
        page.table(*finish_line(race, comparison, PALETTE))
        page.say(race.remark)
