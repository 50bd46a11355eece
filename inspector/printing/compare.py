"""A comparison, printed."""

from rich.console import Console
from rich.text import Text

from specview.inspector.printing import compare_tables as tables
from specview.inspector.printing.page import Page
from specview.sessions.compare.comparison import Comparison
from specview.sessions.drawing.palette import DARK
from specview.sessions.text import one_line

_RACES_PRINTED = 3


def print_comparison(console: Console, comparison: Comparison) -> None:
    page = Page(console)
    page.heading("Compared")
    page.facts([(side.letter, side.source) for side in comparison.sides])
    page.gap()
    page.table(*tables.figures(comparison, DARK))
    if comparison.caveats:
        page.heading("Warnings")
        for caveat in comparison.caveats:
            page.say(caveat.message, Text("! ", DARK.yellow))
    page.heading("Differences")
    page.table(*tables.differences(comparison, DARK))
    page.gap()
    page.say(Text(tables.HOW_TO_READ, "dim"))
    if (positions := tables.positions(comparison, DARK)).rows:
        page.heading("Acceptance by position")
        page.table(*positions)
    page.heading("What differs in their configuration")
    if comparison.differing:
        page.facts(tables.settings(comparison, DARK))
    else:
        page.say("Nothing that was recorded.")
    races = comparison.races
    for count, race in enumerate(races[:_RACES_PRINTED], 1):
        page.heading("The same prompt, in decode time", f"{count} of {len(races)}")
        page.say(Text(one_line(race.prompt.text, page.width - 2), "dim"))
        page.table(*tables.finish_line(race, comparison, DARK))
        page.say(race.remark)
