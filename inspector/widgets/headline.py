"""The current segment in a few figures."""

from rich.text import Text

from specview.inspector.widgets.drawn import Shown
from specview.sessions.analysis.segment_figures import LENGTH, PER_ROUND, SPEED, Figures
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import number, percent, span

_ROOMY = 4  # rows
Tile = tuple[str, str, str, str]  # a value, its name, a note and a colour


class Headline(Shown[Figures | None, int]):
    DEFAULT_CSS = "Headline { overflow: hidden hidden; }"

    def picture(
        self, width: int, palette: Palette, figures: Figures | None, dropped: int
    ) -> list[Text]:
        if figures is None:
            return [Text("No rounds yet.", palette.muted)]
        counts = f"{number(figures.accepted)}/{number(figures.drafted)}"
        interval, kind = figures.mean_accepted_length_interval, SPEED.note(figures)
        tiles = [
            (percent(figures.acceptance_rate), "accepted", counts, palette.green),
            (LENGTH.value(figures), LENGTH.label, span(interval) * bool(interval), palette.accent),
            (SPEED.value(figures), "tok/s", kind, palette.blue),
            (PER_ROUND.value(figures), PER_ROUND.label, "of all rounds", palette.text),
        ]
        line = Text.assemble((f"{dropped:,} records dropped  " if dropped else "", palette.red))
        if self.size.height >= _ROOMY:
            times = f"A round takes {figures.round_times}." if figures.round_times else ""
            return [*_side_by_side(tiles, width, palette), line.append(times, palette.muted)]
        for value, name, _, colour in tiles:
            name = f"{name} ({kind})" if name == "tok/s" and kind else name
            line.append(value, f"bold {colour}").append(f" {name}   ", palette.muted)
        return [line]


def _side_by_side(tiles: list[Tile], width: int, palette: Palette) -> list[Text]:
    widths = [max(map(len, tile[:3])) for tile in tiles]
    gap = max((width - sum(widths)) // len(tiles), 2)
    values, names, notes = Text(), Text(), Text()
    for (value, name, note, colour), own in zip(tiles, widths, strict=True):
        values.append(value.ljust(own + gap), f"bold {colour}")
        names.append(name.ljust(own + gap))
        notes.append(note.ljust(own + gap), palette.muted)
    return [values, names, notes]
