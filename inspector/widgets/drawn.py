"""Base classes for the panels that are drawn as rows of text."""

from typing import Generic, TypeVarTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from specview.sessions.report.drawing.palette import DARK, LIGHT, Palette

Facts = TypeVarTuple("Facts")
_FIGURE_CHARACTERS = "0123456789.,%/–"


def palette_of(widget: Widget) -> Palette:
    return DARK if widget.app.current_theme.dark else LIGHT


def retitle(widget: Widget, title: str, foot: str | None = "") -> None:
    """Sets a border's titles as plain text. It skips unchanged ones, since each set repaints.

    A `foot` of None leaves the bottom title as it is.
    """
    for name, words in (("border_title", title), ("border_subtitle", foot)):
        if words is not None and (getattr(widget, name) or "") != Content(words).markup:
            setattr(widget, name, Content(words))


def set_rows(view: ScrollView, rows: int) -> None:
    """Sets the rows of a view of fixed height, without making Textual lay the whole screen out."""
    size = Size(0, rows)
    if view.virtual_size != size:
        view.set_reactive(Widget.virtual_size, size)
        view._scroll_update(size)


def _shortened(row: Text, width: int) -> Text:
    """Cuts a row to the width, but never through a number: the 3 of 34% would be a false one."""
    short = row.copy()
    short.truncate(width - 1, overflow="crop")
    if row.plain[len(short)] in _FIGURE_CHARACTERS:
        short.plain = short.plain.rstrip(_FIGURE_CHARACTERS)
    return short.append("…")


def _strip(widget: Widget, row: Text, width: int) -> Strip:
    if row.cell_len > width and cell_len(row.plain.rstrip()) > width:
        row = _shortened(row, width)
    console = widget.app.console
    base = widget.visual_style.rich_style
    segments = Segment.apply_style(row.render(console), base + console.get_style(row.style))
    return Strip(segments).crop_extend(0, width, base)


class TextPanel(ScrollView, can_focus=False):
    """A panel whose `draw` gives its rows.

    It repaints only the rows that change, and asks for a layout only when their number does.
    """

    DEFAULT_CSS = "TextPanel { height: auto; overflow: hidden auto; background: transparent; }"

    _rows: list[Text] = []
    _redraw_owed = False  # a redraw was asked for while it was hidden

    def draw(self, width: int, palette: Palette) -> list[Text]:
        raise NotImplementedError

    def redraw(self) -> None:
        width = self.scrollable_content_region.width
        self._redraw_owed = not width
        if self._redraw_owed:
            return
        rows = self.draw(width, palette_of(self))
        before, self._rows = self._rows, rows
        if not len(rows) == len(before) == self.virtual_size.height:
            self.virtual_size = Size(0, len(rows))
            self.refresh()
            return
        for y, (old, new) in enumerate(zip(before, rows, strict=True)):
            if old != new or old.style != new.style:
                self.refresh_line(y)

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.redraw())

    def on_resize(self) -> None:
        self.redraw()

    def watch_show_vertical_scrollbar(self) -> None:
        self.call_after_refresh(self.redraw)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        if self._redraw_owed and width:  # so that it appears whole, in one layout
            self._rows = self.draw(width, palette_of(self))
        elif width and width != self.size.width:  # Textual can lose a layout asked for on resize
            return max(len(self.draw(width, palette_of(self))), 1)
        return max(len(self._rows), 1)

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        row = self._rows[index] if index < len(self._rows) else Text()
        return _strip(self, row, self.size.width)


class StatelessPanel(TextPanel, Generic[*Facts]):
    """A panel with no state of its own: a picture of what it was last shown."""

    _facts: tuple[*Facts] | None = None

    def picture(self, width: int, palette: Palette, /, *facts: *Facts) -> list[Text]:
        raise NotImplementedError

    def show(self, *facts: *Facts) -> None:
        self._facts = facts
        self.redraw()

    def draw(self, width: int, palette: Palette) -> list[Text]:
        return [] if self._facts is None else self.picture(width, palette, *self._facts)


class ScrollingTable(ScrollView, can_focus=False):
    """A heading that stays, over any number of rows. Draws only those in view."""

    DEFAULT_CSS = "ScrollingTable { height: 1fr; overflow: hidden auto; background: transparent; }"

    def row(self, index: int | None, width: int, palette: Palette) -> Text:
        """Returns the row at that index, or the heading for None."""
        raise NotImplementedError

    def pick(self, index: int) -> None:
        """Called when the row at that index is clicked."""
        raise NotImplementedError

    def reveal(self, index: int) -> None:
        """Scrolls as little as it takes to show the row at that index."""
        rows_in_view = self.size.height - 1  # under the heading
        top = max(self.scroll_offset.y, index + 1 - rows_in_view)
        top = min(top, index)
        if top != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self.virtual_size.height

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and 0 < offset.y < self.virtual_size.height - self.scroll_offset.y:
            self.pick(self.scroll_offset.y + offset.y - 1)

    def render_line(self, y: int) -> Strip:
        width = self.scrollable_content_region.width
        line = self.scroll_offset.y + y
        if line >= self.virtual_size.height:
            row = Text()
        elif y == 0:
            row = self.row(None, width, palette_of(self))
        else:
            row = self.row(line - 1, width, palette_of(self))
        row.truncate(width, overflow="ellipsis", pad=True)
        return _strip(self, row, width)
