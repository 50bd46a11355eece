"""A titled box, and the card that it shows."""

from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.message import Message

from specview.inspector.widgets.drawn import TextPanel, retitle
from specview.sessions.acceptance.rejections import Place
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette


class CardArea(NamedTuple):
    """The size and the colours that a card is drawn for."""

    width: int
    height: int
    palette: Palette

    def note(self, words: str) -> list[Text]:
        """Returns rows with muted text in the middle, for a card that has no picture yet."""
        rows = wrapped(Text.assemble((words, self.palette.muted)), min(self.width, 56))
        for row in rows:
            row.rstrip()
            row.align("center", self.width)
        return [Text()] * ((self.height - len(rows)) // 2) + rows


class Card(NamedTuple):
    title: str
    rows: list[Text]
    foot: str = ""
    cursor: int | None = None  # the row to keep in view


class PlacePicked(Message):
    """The user clicked on a round."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place


class RowPicked(Message):
    """The user clicked on a row of a card's table."""

    def __init__(self, row: int) -> None:
        super().__init__()
        self.row = row


class Box(TextPanel):
    """A bordered panel that shows one card. A new card needs no new layout, so keys stay quick."""

    _card: Callable[[CardArea], Card] | None = None
    _cursor: int | None = None

    def show(self, card: Callable[[CardArea], Card]) -> None:
        self._card = card
        self.redraw()
        if self._cursor is not None and self.virtual_size.height > self.size.height:
            self.scroll_to_region(Region(0, self._cursor, 1, 1), animate=False, immediate=True)

    def turn_page(self) -> bool:
        """Scrolls a page down and returns True. At the end it goes to the top and returns False."""
        more = self.scroll_offset.y + self.size.height < self.virtual_size.height
        top = self.scroll_offset.y + max(self.size.height - 1, 1) if more else 0
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        return more

    def draw(self, width: int, palette: Palette) -> list[Text]:
        if self._card is None:
            return []
        card = self._card(CardArea(width, self.size.height, palette))
        retitle(self, card.title, card.foot)
        self._cursor = card.cursor
        return card.rows + [Text()] * (self.size.height - len(card.rows))

    def on_click(self, event: events.Click) -> None:
        if place := event.style.meta.get("place"):
            self.post_message(PlacePicked(place))
        elif "row" in event.style.meta:
            self.post_message(RowPicked(event.style.meta["row"]))
