"""What the colours mean."""

from rich.text import Text

from specview.inspector.widgets.drawn import Drawn
from specview.sessions.drawing.palette import DROPPED_CLOSE, DROPPED_OPEN, Palette
from specview.sessions.tokens import Fate


class Legend(Drawn):
    DEFAULT_CSS = "Legend { height: 1; overflow: hidden hidden; }"

    _estimated = False

    def show(self, estimated: bool) -> None:
        """`estimated`: the colours come from the stream's chunks, which hold no drafts."""
        self._estimated = estimated
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        def sample(fate: Fate, name: str = "") -> Text:
            return Text.assemble((name or fate.value, palette.fate(fate)))

        if self._estimated:
            accepted, own = sample(Fate.ACCEPTED, "likely accepted"), sample(Fate.PLAIN, "target's")
            missing = Text("rejected text is not available from this source", palette.muted)
            return [Text("  ").join([accepted, own, missing])]
        roomy = width >= 68
        dropped = Text.assemble(
            (DROPPED_OPEN, palette.muted),
            sample(Fate.REJECTED),
            " ",
            sample(Fate.DISCARDED, "discarded/unverified" if roomy else ""),
            (DROPPED_CLOSE, palette.muted),
        )
        targets = map(sample, (Fate.CORRECTION, Fate.BONUS, Fate.PLAIN))
        return [Text("  " if roomy else " ").join([sample(Fate.ACCEPTED), dropped, *targets])]
