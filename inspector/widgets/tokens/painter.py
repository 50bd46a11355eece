"""Turns laid-out rows into strips, and remembers them: scrolling repaints every row."""

import itertools
from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.strip import Strip

from specview.inspector.widgets.tokens.layout import Placed, Spot
from specview.sessions.drawing.palette import Palette

_ROWS_REMEMBERED = 600


class TokenPainter:
    def __init__(self, palette: Palette, base: Style, filters: Sequence[LineFilter]) -> None:
        self._styles = {kind: base + style for kind, style in palette.styles.items()}
        self._base, self._filters = base, filters
        self._background = Color.parse(palette.background)
        self._in_round = Style(bgcolor=palette.panel)
        self._strips: dict[object, Strip] = {}

    def paint(self, row: Sequence[Placed], width: int, selected: Spot | None) -> Strip:
        if selected and not any(p.spot and p.spot.round == selected.round for p in row):
            selected = None
        key = (tuple(row), width, selected)
        strip = self._strips.get(key)
        if strip is None:
            if len(self._strips) > _ROWS_REMEMBERED:
                self._strips.clear()
            strip = self._strips[key] = self._strip(row, width, selected)
        return strip

    def _strip(self, row: Sequence[Placed], width: int, selected: Spot | None) -> Strip:
        def style_of(piece: Placed) -> Style:
            style = self._styles[piece.kind]
            if selected and piece.spot and piece.spot.round == selected.round:
                is_cursor = piece.spot == selected and piece.kind != "mark"
                return style + (Style(reverse=True) if is_cursor else self._in_round)
            return style

        runs = itertools.groupby(row, style_of)
        strip = Strip([Segment("".join(p.text for p in pieces), style) for style, pieces in runs])
        strip = strip.adjust_cell_length(width, self._base)
        for line_filter in self._filters:  # as for NO_COLOR
            strip = strip.apply_filter(line_filter, self._background)
        return strip
