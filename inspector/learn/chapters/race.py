"""Three settings race on one prompt, to part accepted length from speed."""

from functools import cache

from rich.text import Text

from specview.inspector.learn.slide import Chapter, Slide, Stage, made_by
from specview.sessions.compare.race import Race, races_between
from specview.sessions.compare.sides import load_sides
from specview.sessions.drawing.race import race_rows

_COUNTDOWN = 1.0


@cache
def _race() -> Race:
    return races_between(load_sides(["code-edit"])[0])[0]


class RecordedRace(Chapter):
    title = "A race"

    def slide(self, step: int, stage: Stage) -> Slide:
        race, seconds = _race(), max(stage.seconds - _COUNTDOWN, 0)
        names = [Text.assemble((lane.side.segment.label, "bold")) for lane in race.lanes]
        running = seconds < race.seconds
        fewest = min(race.lanes, key=lambda lane: len(lane.request.rounds))
        fastest = min(race.lanes, key=lambda lane: lane.seconds)
        if running:
            headline = "One code edit, three ways: which ends first?"
        elif fewest is fastest:
            headline = f"Here {fastest.side.segment.label} took the fewest passes, and won"
        else:
            headline = "The fewest passes did not win: drafting takes time too"
        rows = race_rows(race, names, seconds, stage.width, min(stage.height, 27), stage.palette)
        rows[0].align("left", stage.width)  # holds the picture still while the text grows
        return Slide(
            headline,
            rows,
            "N-gram lookup only copies from the prompt, so it often has no guess, but its guesses "
            "are nearly free. A draft model guesses every round, and pays each time. That is why "
            "accepted length is not a speed-up.",
            f"{made_by(fastest.side.session)}\nThe times are indicative.",
            running,
        )
