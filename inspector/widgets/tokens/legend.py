"""What the colours mean."""

from rich.text import Text

from specview.inspector.widgets.drawn import Shown
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.stream import Piece, legend, styled
from specview.sessions.tokens import Fate

_ESTIMATED = (
    Piece("likely accepted  ", Fate.ACCEPTED),
    Piece("target's  ", Fate.PLAIN),
    Piece("rejected text is not available from this source", "note"),
)


class Legend(Shown[bool]):
    DEFAULT_CSS = "Legend { height: 1; overflow: hidden hidden; }"

    def picture(self, width: int, palette: Palette, estimated: bool) -> list[Text]:
        """`estimated`: the colours come from the stream's chunks, which hold no drafts."""
        samples = legend(discarded="discarded/unverified") if width >= 68 else legend(gap=" ")
        return [styled(_ESTIMATED if estimated else samples, palette)]
