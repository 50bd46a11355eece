"""The screen of `specview compare`: three pages, and their keys."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import TabbedContent, TabPane

from specview.inspector.screens.background import in_background
from specview.inspector.widgets.drawn import TextPanel
from specview.inspector.widgets.frame import AppScreen, KeyBar, TitleBar, TitlePart
from specview.sessions.acceptance.configuration import title_of
from specview.sessions.compare.comparison import SideBySide
from specview.sessions.compare.race import Race
from specview.sessions.compare.sides import Side
from specview.sessions.errors import SpecviewError
from specview.sessions.report.comparison import (
    HOW_TO_READ,
    difference_tables,
    differing_facts,
    figures_table,
    position_tables,
    traffic_blocks,
    warning_blocks,
)
from specview.sessions.report.document import Block, Document, FactList, Heading, Sentence, section
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.positions import PositionCurve, position_chart
from specview.sessions.report.drawing.race import race_rows
from specview.sessions.report.terminal import document_lines
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import plural

_WARNINGS_ON_TOP = 3
_NARROWEST = 40
_LOWEST_CHART, _HIGHEST_CHART, _WIDEST_CHART = 7, 24, 120
_FRAME_SECONDS = 1 / 20
_SLOWEST_PACE, _FASTEST_PACE = 1 / 64, 64
_PAGE_OF_ACTION = {
    "conditional": "curves",
    "reference": "curves",
    "play": "race",
    "restart": "race",
    "pace": "race",
    "next_race": "race",
}


def _lines(blocks: Sequence[Block], width: int, palette: Palette) -> list[Text]:
    return document_lines(Document(blocks), max(width, _NARROWEST), palette)


class _TestedBlocks(NamedTuple):
    """The parts of a comparison that test the sides' answers. On long captures they are slow."""

    traffic: Sequence[Block] = ()
    differences: Sequence[Block] = ()
    positions: Sequence[Block] = ()


def _tested_blocks(comparison: SideBySide) -> _TestedBlocks:
    return _TestedBlocks(
        traffic_blocks(comparison), difference_tables(comparison), position_tables(comparison)
    )


class ComparePage(TextPanel):
    """One page of the comparison."""

    DEFAULT_CSS = "ComparePage { height: 1fr; scrollbar-gutter: stable; }"

    def __init__(self, comparison: SideBySide, warnings: list[str]) -> None:
        super().__init__()
        self.comparison = comparison
        self.warnings = warnings

    def warning_rows(self, width: int, palette: Palette, most: int) -> list[Text]:
        """Returns at most `most` rows. The last one counts the warnings that did not fit."""
        shown = self.warnings
        if len(shown) > most:
            shown = shown[: most - 1]
            hidden = len(self.warnings) - len(shown)
            counted = f"{hidden} more warnings" if shown else f"{hidden} warnings"
            shown.append(f"{counted}: press 3.")
        return [Text(one_line(f"  ! {warning}", width), palette.yellow) for warning in shown]

    def letter_of(self, side: Side, palette: Palette) -> Text:
        """Returns the side's letter, in the colour of its curve."""
        return Text.assemble(
            (side.letter, f"bold {palette.nth(self.comparison.sides.index(side))}")
        )


class Curves(ComparePage):
    conditional = False
    tested = _TestedBlocks()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        comparison = self.comparison
        sources = Text()
        for side in comparison.sides:
            sources.append(self.letter_of(side, palette))
            sources.append(f"\u00a0{one_line(side.source)}   ", palette.muted)
        title = "Conditional acceptance" if self.conditional else "Acceptance by position"
        top = [
            *(Text("  ") + line for line in wrapped(sources, max(width, _NARROWEST) - 2)),
            *_lines([figures_table(comparison)], width, palette),
            *_lines(self.tested.traffic, width, palette),
            *self.warning_rows(width, palette, _WARNINGS_ON_TOP),
            Text(),
            *_lines([Heading(title)], width, palette),
        ]
        key = "95% intervals · ▲▼ beyond noise · ≈ within · ? unknown"
        differences = _lines(section("Differences", self.tested.differences, key), width, palette)
        room = self.size.height - len(top) - len(differences)
        height = min(max(room, _LOWEST_CHART), _HIGHEST_CHART)
        chart = self._chart(min(width - 2, _WIDEST_CHART), height, palette)
        details = [*section("By position", self.tested.positions), HOW_TO_READ]
        return [*top, *chart, *differences, Text(), *_lines(details, width, palette)]

    def _chart(self, width: int, height: int, palette: Palette) -> list[Text]:
        rates = attrgetter("conditional_estimates" if self.conditional else "position_estimates")
        curves = [
            PositionCurve(rates(side.figures), palette.nth(index), side.letter)
            for index, side in enumerate(self.comparison.sides)
        ]
        if not any(curve.rates for curve in curves):
            return [Text("  Not available from these sources.", palette.muted)]
        return position_chart(curves, width, height, palette, palette.surface)


class RaceTrack(ComparePage):
    number = 0
    seconds = 0.0
    pace = 1.0
    playing = True

    @property
    def race(self) -> Race | None:
        races = self.comparison.races
        return races[self.number % len(races)] if races else None

    @property
    def done(self) -> bool:
        return self.race is not None and self.seconds >= self.race.seconds

    def draw(self, width: int, palette: Palette) -> list[Text]:
        race = self.race
        if race is None:
            reason = Sentence(
                "A race needs the same prompt answered from start to end on two sides, with "
                "its text and timing recorded. Run the same --prompt under each setting."
            )
            return _lines([Heading("No race"), reason], width, palette)
        count = len(self.comparison.races)
        if self.done:
            state = "done"
        elif self.playing:
            state = "▶"
        else:
            state = "paused"
        pace = "recorded speed" if self.pace == 1 else f"{self.pace:g} × recorded speed"
        aside = f"{pace} · prompt {self.number % count + 1} of {count}"
        top = _lines([Heading(f"{self.seconds:.2f} s  {state}", aside)], width, palette)
        top.append(Text(one_line(f"❯ {race.prompt.text}", width), palette.accent))
        kinds = dict.fromkeys(str(lane.side.figures.speed_kind) for lane in race.lanes)
        foot = [Text(f"  Decode time, {' and '.join(kinds)}. {race.remark}", palette.muted)]
        foot += self.warning_rows(width, palette, 1)
        names = [
            self.letter_of(lane.side, palette) + f" {one_line(title_of(lane.side.segment))}"
            for lane in race.lanes
        ]
        room = self.size.height - len(top) - len(foot)
        return [*top, *race_rows(race, names, self.seconds, width, room, palette), *foot]


class Configuration(ComparePage):
    def draw(self, width: int, palette: Palette) -> list[Text]:
        none = Sentence("None: the model, prompts, sampling, hardware and load are the same.")
        shared = [(one_line(name, 28), value) for name, value in self.comparison.shared.items()]
        blocks = [
            *section("Warnings", warning_blocks(self.warnings) or [none]),
            *section("What differs", [differing_facts(self.comparison)]),
            *section("The same on every side", [FactList(shared)]),
        ]
        return _lines(blocks, width, palette)


class CompareScreen(AppScreen[None]):
    HELP = """
## Comparing

**Curves** overlays each side's acceptance, and gives its differences from the reference side.
A difference is *beyond noise* when its 95% interval leaves out zero (for speed, 1×). Accepted
length is not a speed-up.

**Race** replays a prompt that the sides share, from its first token, at the recorded speed.

**Configuration** lists what differs, and why the sides may not be comparable.
"""
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    CompareScreen TabbedContent, CompareScreen ContentSwitcher { height: 1fr; }
    CompareScreen TabPane { height: 1fr; padding: 0 0 0 1; }
    """
    KEYS_OF_OTHER_SCREENS = {
        "m,x,b,i,o,s": "A comparison has no engine. specview run starts one.",
        "w,v,d,slash": "That key works on one recording: open it with specview replay.",
    }
    BINDINGS = [
        Binding("tab", "turn(1)", "Page", priority=True),
        Binding("shift+tab", "turn(-1)", show=False, priority=True),
        Binding("1", "page('curves')", "Curves", show=False),
        Binding("2", "page('race')", "Race", show=False),
        Binding("3", "page('configuration')", "Configuration", show=False),
        Binding("c", "conditional", "Conditional", tooltip="Of the rounds that reached a position"),
        Binding("a", "reference", "Against", tooltip="Take the next side as the reference"),
        Binding("space", "play", "Pause", tooltip="Pause the race, or go on"),
        Binding("r", "restart", "Again", tooltip="Start the race over"),
        Binding("plus,equals_sign", "pace(2)", "Pace", key_display="+-", tooltip="Faster, slower"),
        Binding("minus", "pace(0.5)", show=False),
        Binding("n", "next_race", "Prompt", tooltip="Race on the next shared prompt"),
        Binding("down", "scroll(1)", "Scroll", key_display="↑↓", show=False),
        Binding("up", "scroll(-1)", show=False),
        Binding("pagedown", "scroll(15)", show=False),
        Binding("pageup", "scroll(-15)", show=False),
        Binding("q,escape", "dismiss", "Quit"),
    ]

    def __init__(
        self,
        comparison: SideBySide,
        file_warnings: Sequence[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__()
        warnings = [*file_warnings, *(caveat.message for caveat in comparison.caveats)]
        self._curves = Curves(comparison, warnings)
        self._track = RaceTrack(comparison, warnings)
        self._panels = {
            "curves": self._curves,
            "race": self._track,
            "configuration": Configuration(comparison, warnings),
        }
        self._showing = "curves"
        self._clock = clock
        self._last_tick = clock()
        self._comparison = comparison
        self._reference = comparison.reference  # the one asked for, which may not be on show yet
        self._testing = False

    def compose(self) -> ComposeResult:
        yield TitleBar()
        with TabbedContent():
            for number, (name, panel) in enumerate(self._panels.items(), 1):
                yield TabPane(f"{number} {name.title()}", panel, id=name)
        yield KeyBar()

    def on_mount(self) -> None:
        self.set_interval(_FRAME_SECONDS, self._tick)
        self._test_differences()

    def on_tabbed_content_tab_activated(self, event: TabbedContent.TabActivated) -> None:
        self._showing = event.tabbed_content.active
        self._last_tick = self._clock()
        self.refresh_bindings()

    def why_not(self, action: str) -> str:
        page = _PAGE_OF_ACTION.get(action)
        if page and page != self._showing:
            number = list(self._panels).index(page) + 1
            return f"That key works on the {page.title()} page: press {number}."
        races = self._comparison.races
        if page == "race" and not races:
            return "There is no race: no two sides answered the same prompt."
        if action == "next_race" and len(races) == 1:
            return "The sides share only one prompt. Press r to race on it again."
        return ""

    def action_page(self, name: str) -> None:
        self._showing = name
        self._last_tick = self._clock()
        self.query_one(TabbedContent).active = name

    def action_turn(self, by: int) -> None:
        names = list(self._panels)
        self.action_page(names[(names.index(self._showing) + by) % len(names)])

    def action_scroll(self, rows: int) -> None:
        self._panels[self._showing].scroll_relative(y=rows, animate=False)

    def action_conditional(self) -> None:
        self._curves.conditional = not self._curves.conditional
        self._curves.redraw()

    def action_reference(self) -> None:
        sides = self._comparison.sides
        self._reference = sides[(sides.index(self._reference) + 1) % len(sides)]
        if not self._testing:  # else its turn comes when those tests end
            self._test_differences()

    def action_play(self) -> None:
        if self._track.done:
            self.action_restart()
        else:
            self._track.playing = not self._track.playing
            self._track.redraw()

    def action_next_race(self) -> None:
        self._track.number += 1
        self.action_restart()

    def action_restart(self) -> None:
        self._track.seconds = 0.0
        self._track.playing = True
        self._track.redraw()

    def action_pace(self, factor: float) -> None:
        pace = self._track.pace * factor
        if _SLOWEST_PACE <= pace <= _FASTEST_PACE:
            self._track.pace = pace
            self._track.redraw()
        else:
            self.explain(
                f"A race plays at 1/{1 / _SLOWEST_PACE:g} to {_FASTEST_PACE} times "
                "the recorded speed."
            )

    def _test_differences(self) -> None:
        self._comparison.reference = self._reference
        self._set_testing(True)
        work = partial(_tested_blocks, self._comparison)
        in_background(self, work, self._show_differences, self._show_failure)

    def _show_differences(self, tested: _TestedBlocks) -> None:
        if self._comparison.reference is not self._reference:
            self._test_differences()
            return
        self._set_testing(False)
        self._curves.tested = tested
        self._curves.redraw()

    def _show_failure(self, error: SpecviewError) -> None:
        self._set_testing(False)
        failure = Sentence(f"{error.message} {error.next_step}", "bad")
        self._curves.tested = _TestedBlocks(differences=[failure])
        self._curves.redraw()

    def _set_testing(self, testing: bool) -> None:
        self._testing = testing
        sides = plural(len(self._comparison.sides), "side")
        state = TitlePart("testing the differences…" if testing else "", "yellow", right=True)
        self.query_one(TitleBar).show([TitlePart("Compare", "text"), TitlePart(sides), state])

    def _tick(self) -> None:
        track = self._track
        now = self._clock()
        passed = now - self._last_tick
        self._last_tick = now
        watched = self._showing == "race" and self.is_active
        if watched and track.race and track.playing and not track.done:
            track.seconds = min(track.seconds + passed * track.pace, track.race.seconds)
            track.redraw()
