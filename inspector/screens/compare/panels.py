"""The compare screen's three pages."""

from rich.console import Console
from rich.text import Text

from specview.inspector.printing import compare as tables
from specview.inspector.printing.page import Page
from specview.inspector.widgets.drawn import Drawn
from specview.sessions.compare.comparison import Comparison
from specview.sessions.compare.race import Race
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.positions import position_curves
from specview.sessions.drawing.race import race_rows
from specview.sessions.text import one_line

_WARNINGS_ON_TOP = 3
_CHART_ROWS = (7, 24)


class _Rows(Page):
    """The printed page's layout, kept as rows."""

    def __init__(self, console: Console, width: int) -> None:
        super().__init__(console)
        self.width = max(width, 40)
        self.rows: list[Text] = []

    def _line(self, line: Text) -> None:
        self._started = True
        self.rows.append(line)


class Panel(Drawn):
    DEFAULT_CSS = "Panel { height: 1fr; scrollbar-gutter: stable; }"

    def __init__(self, comparison: Comparison, file_warnings: list[str]) -> None:
        super().__init__()
        self.comparison = comparison
        self.warnings = [*file_warnings, *(caveat.message for caveat in comparison.caveats)]

    def warning_rows(self, width: int, palette: Palette, most: int) -> list[Text]:
        shown = self.warnings[: most if len(self.warnings) <= most else most - 1]
        if more := len(self.warnings) - len(shown):
            shown.append(f"{more} {'more ' * bool(shown)}warnings: press 3.")
        return [Text(one_line(f"  ! {warning}", width), palette.yellow) for warning in shown]


class Curves(Panel):
    conditional = False

    def draw(self, width: int, palette: Palette) -> list[Text]:
        comparison, console = self.comparison, self.app.console
        top, bottom = _Rows(console, width), _Rows(console, width)
        top.say(Text("   ").join(self._sources(palette)))
        top.table(*tables.figures(comparison, palette))
        top.rows += self.warning_rows(width, palette, _WARNINGS_ON_TOP)
        top.heading("Conditional acceptance" if self.conditional else "Acceptance by position")
        bottom.heading("Differences", "95% intervals · ▲▼ beyond noise · ≈ within · ? unknown")
        bottom.table(*tables.differences(comparison, palette))
        room = self.size.height - len(top.rows) - len(bottom.rows)
        chart = self._chart(
            min(width - 2, 120), min(max(room, _CHART_ROWS[0]), _CHART_ROWS[1]), palette
        )
        if (positions := tables.positions(comparison, palette)).rows:
            bottom.heading("By position")
            bottom.table(*positions)
        bottom.gap()
        bottom.say(Text(tables.HOW_TO_READ, palette.muted))
        return [*top.rows, *chart, *bottom.rows]

    def _sources(self, palette: Palette) -> list[Text]:
        return [
            Text.assemble(
                (side.letter, f"bold {palette.nth(at)}"),
                (f"\u00a0{one_line(side.source)}", palette.muted),
            )
            for at, side in enumerate(self.comparison.sides)
        ]

    def _chart(self, width: int, height: int, palette: Palette) -> list[Text]:
        curves = {}
        for side in self.comparison.sides:
            tally = side.segment.tally
            curves[side.letter] = (
                tally.conditional if self.conditional else tally.per_position
            ) or []
        if not any(curves.values()):
            return [Text("  Not available from these sources.", palette.muted)]
        return [Text("  ") + row for row in position_curves(curves, width, height, palette)]


class RaceTrack(Panel):
    number = 0
    seconds = 0.0
    pace = 1.0
    playing = True

    @property
    def race(self) -> Race | None:
        races = self.comparison.races
        return races[self.number % len(races)] if races else None

    def draw(self, width: int, palette: Palette) -> list[Text]:
        page, race = _Rows(self.app.console, width), self.race
        if race is None:
            page.heading("No race")
            page.say(
                "A race needs the same prompt answered from start to end on two sides, with "
                "its text and timing recorded. Run the same --prompt under each setting."
            )
            return page.rows
        count = len(self.comparison.races)
        state = "done" if self.seconds >= race.seconds else "▶" if self.playing else "paused"
        pace = "recorded speed" if self.pace == 1 else f"{self.pace:g} × recorded speed"
        page.heading(
            f"{self.seconds:.2f} s  {state}",
            f"{pace} · prompt {self.number % count + 1} of {count}",
        )
        page.rows.append(Text(one_line(f"❯ {race.prompt.text}", width), palette.accent))
        kinds = " and ".join(dict.fromkeys(lane.side.speed_kind for lane in race.lanes))
        foot = [Text(f"  Decode time, {kinds}. {race.remark}", palette.muted)]
        foot += self.warning_rows(width, palette, 1)
        names = [tables.name_of(lane.side, self.comparison, palette) for lane in race.lanes]
        room = self.size.height - len(page.rows) - len(foot)
        return [*page.rows, *race_rows(race, names, self.seconds, width, room, palette), *foot]


class Configuration(Panel):
    def draw(self, width: int, palette: Palette) -> list[Text]:
        page, comparison = _Rows(self.app.console, width), self.comparison
        page.heading("Warnings")
        for warning in self.warnings:
            page.say(warning, Text("! ", palette.yellow))
        if not self.warnings:
            page.say("None: the model, prompts, sampling, hardware and load are the same.")
        page.heading("What differs")
        page.facts(tables.settings(comparison, palette) or [("", "Nothing that was recorded.")])
        page.heading("The same on every side")
        page.facts([(one_line(name, 28), value) for name, value in comparison.shared.items()])
        return page.rows
