"""Three settings race on one prompt, to show that accepted length is not speed."""

from functools import cache

from rich.text import Text

from specview.inspector.learn.slide import Chapter, Slide, SlideArea, made_by
from specview.sessions.compare.race import Race, races_between
from specview.sessions.compare.sides import load_sides
from specview.sessions.report.drawing.race import race_rows

COUNTDOWN = 1.0  # seconds before the race starts
_TALLEST = 27  # rows


@cache
def _race() -> Race:
    sides, _ = load_sides(["code-edit"])
    return races_between(sides)[0]


def race_picture(race: Race, names: list[str], area: SlideArea) -> list[Text]:
    seconds = max(area.seconds - COUNTDOWN, 0)
    bold = [Text.assemble((name, "bold")) for name in names]
    rows = race_rows(race, bold, seconds, area.width, min(area.height, _TALLEST), area.palette)
    rows[0].align("left", area.width)  # holds the picture still while the text grows
    return rows


class RecordedRace(Chapter):
    title = "A race"

    def slide(self, step: int, area: SlideArea) -> Slide:
        race = _race()
        running = area.seconds - COUNTDOWN < race.seconds
        fewest = min(race.lanes, key=lambda lane: len(lane.request.rounds))
        fastest = min(race.lanes, key=lambda lane: lane.seconds)
        if running:
            headline = "One code edit, three ways: which ends first?"
        elif fewest is fastest:
            headline = f"Here {fastest.side.segment.label} took the fewest passes, and won"
        else:
            headline = "The fewest passes did not win: drafting takes time too"
        return Slide(
            headline,
            race_picture(race, [lane.side.segment.label for lane in race.lanes], area),
            "N-gram lookup only copies from the prompt, so it often has no guess, but its guesses "
            "are nearly free. A draft model guesses every round, and pays each time. That is why "
            "accepted length is not a speed-up.",
            f"{made_by(fastest.side.session)}\nThe times are indicative.",
            running,
        )
