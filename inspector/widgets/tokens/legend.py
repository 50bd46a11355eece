"""What the colours mean."""

from rich.text import Text

from specview.inspector.widgets.drawn import Drawn
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.stream import Piece, legend, styled
from specview.sessions.tokens import Fate

_ESTIMATED = (
    Piece("likely accepted  ", Fate.ACCEPTED),
    Piece("target's  ", Fate.PLAIN),
    Piece("rejected text is not available from this source", "note"),
)


class Legend(Drawn):
    DEFAULT_CSS = "Legend { height: 1; overflow: hidden hidden; }"

    _estimated = False

    def show(self, estimated: bool) -> None:
        """`estimated`: the colours come from the stream's chunks, which hold no drafts."""
        self._estimated = estimated
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        samples = legend(discarded="discarded/unverified") if width >= 68 else legend(gap=" ")
        return [styled(_ESTIMATED if self._estimated else samples, palette)]
