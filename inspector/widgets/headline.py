"""The current segment in a few figures."""

from rich.text import Text

from specview.inspector.widgets.drawn import Drawn
from specview.sessions import intervals
from specview.sessions.analysis.summary import speed_kind
from specview.sessions.drawing.palette import Palette
from specview.sessions.figures import number, percent, speed
from specview.sessions.segment import Segment
from specview.sessions.session import Session

_ROOMY = 4  # rows


class Headline(Drawn):
    DEFAULT_CSS = "Headline { overflow: hidden hidden; }"

    _session = Session()
    _segment: Segment | None = None

    def show(self, session: Session, segment: Segment | None) -> None:
        self._session, self._segment = session, segment
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        segment = self._segment
        if segment is None:
            return [Text("No rounds yet.", palette.muted)]
        tally, kind = segment.tally, speed_kind(self._session, segment)
        length = intervals.accepted_length(segment)
        figures = [
            (percent(tally.acceptance_rate), "accepted", f"{tally.accepted:,}/{tally.drafted:,}"),
            (
                number(tally.mean_accepted_length, 2),
                "accepted length",
                f"{length.low:.2f}–{length.high:.2f}" if length else "",
            ),
            (speed(segment.tokens_per_second), "tok/s", kind),
            (number(segment.tokens_per_round, 2), "tok/round", "of all rounds"),
        ]
        colours = (palette.green, palette.accent, palette.blue, palette.text)
        if self.size.height >= _ROOMY:
            return [*_tiles(figures, colours, width, palette), self._aside(segment, palette)]
        line = Text()
        for (value, name, _), colour in zip(figures, colours, strict=True):
            name = f"{name} ({kind})" if name == "tok/s" else name
            line.append(value, f"bold {colour}").append(f" {name}   ", palette.muted)
        return [self._lost(palette) + line]

    def _aside(self, segment: Segment, palette: Palette) -> Text:
        aside = ""
        if segment.verify_seconds:
            draft, verify = (
                1000 * seconds / segment.all_rounds
                for seconds in (segment.draft_seconds, segment.verify_seconds)
            )
            aside = f"A round takes {draft:.1f} ms to draft and {verify:.1f} ms to verify."
        return self._lost(palette) + Text(aside, palette.muted)

    def _lost(self, palette: Palette) -> Text:
        dropped = self._session.dropped
        return Text.assemble((f"{dropped:,} records dropped  " if dropped else "", palette.red))


def _tiles(
    figures: list[tuple[str, str, str]], colours: tuple[str, ...], width: int, palette: Palette
) -> list[Text]:
    widths = [max(map(len, figure)) for figure in figures]
    gap = max((width - sum(widths)) // len(figures), 2)
    rows = [Text(), Text(), Text()]
    for figure, colour, own in zip(figures, colours, widths, strict=True):
        for row, text, style in zip(
            rows, figure, (f"bold {colour}", "", palette.muted), strict=True
        ):
            row.append(text.ljust(own + gap), style)
    return rows
