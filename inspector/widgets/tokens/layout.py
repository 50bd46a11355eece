"""Wraps an answer's tokens into rows, and paints them."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.strip import Strip

from specview.sessions.model.events import Round
from specview.sessions.model.tokens import NO_TEXT, Fate, tokens_of
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import pieces_of

_LONGEST_WORD = 24  # cells that may move to the next row to keep a word whole
_JOINER = "\u200d"
_ROWS_REMEMBERED = 600
_NOT_OF_THE_ANSWER = ("mark", "rejected", "discarded", "unverified")  # kinds of piece


class Spot(NamedTuple):
    """A token, as its round in the request and its place in `tokens_of` that round."""

    round: int
    token: int


def spot_of(rounds: Iterable[Round], index: int) -> Spot | None:
    """Finds the answer's token at that index, from 0. Dropped drafts do not count."""
    for round_index, round_ in enumerate(rounds):
        if index < round_.kept:
            kept = [place for place, token in enumerate(tokens_of(round_)) if token.kept]
            return Spot(round_index, kept[index])
        index -= round_.kept
    return None


class PlacedPiece(NamedTuple):
    """A piece of the stream, measured and in its row."""

    text: str
    width: int
    kind: str  # a key of Palette.styles
    spot: Spot | None = None
    starts_word: bool = False


class TokenLayout:
    """Word-wraps pieces of text into rows, as they are added."""

    def __init__(self, width: int, drafts: bool) -> None:
        self.width = max(width, 2)
        self.drafts = drafts
        self.rows: list[list[PlacedPiece]] = [[]]
        self._used = 0  # cells of the last row

    def add_paragraph(self, text: str, kind: str) -> None:
        self.end_row()
        for line in text.split("\n"):
            for word in re.findall(r"\S+\s*|\s+", line):
                self.add_word(word, kind)
            self.new_row()

    def add_word(self, text: str, kind: str) -> None:
        self._add(text, kind, None, starts_word=True)

    def add_round(self, index: int, round_: Round, filler: bool = False) -> None:
        for text, kind, place, token in pieces_of(round_, filler):
            spot = None if place is None else Spot(index, place)
            if spot and token and token.kept:
                if self.drafts or not token.special:
                    self._add_kept(text, kind if self.drafts else "answer", spot)
            elif self.drafts:
                self._add(text, kind, spot, starts_word=text.startswith(" "))

    def new_row(self) -> None:
        self.rows.append([])
        self._used = 0

    def end_row(self) -> None:
        if self.rows[-1]:
            self.new_row()

    def _add_kept(self, text: str, kind: str, spot: Spot) -> None:
        if "\n" in text:
            *lines, text = text.split("\n")
            for line in lines:
                line_end = "↵" if self.drafts else ""
                self._add(line + line_end, kind, spot, starts_word=line.startswith(" "))
                self.new_row()
            if not text:
                return
        if kind == Fate.CORRECTION and text.startswith(" ") and text.strip():
            self._add(" ", "mark", spot, starts_word=True)  # the underline starts at the word
            self._add(text[1:], kind, spot, starts_word=False)
            return
        was_joined = not text.isascii() and self._join_cluster(text)
        if not was_joined:
            self._add(text, kind, spot, starts_word=text[:1] in (" ", NO_TEXT))

    def _join_cluster(self, text: str) -> bool:
        """Appends an accent or the rest of an emoji to the token before it, if the text is one."""
        row = self.rows[-1]
        for index in reversed(range(len(row))):
            piece = row[index]
            if piece.text and piece.kind not in _NOT_OF_THE_ANSWER:
                if not (piece.text.endswith(_JOINER) or _continues_cluster(text[0])):
                    return False
                width = cell_len(piece.text + text)
                row[index] = piece._replace(text=piece.text + text, width=width)
                self._used += width - piece.width
                return True
        return False

    def _add(self, text: str, kind: str, spot: Spot | None, starts_word: bool) -> None:
        width = len(text) if text.isascii() else cell_len(text)
        if width > self.width:
            for part in chop_cells(text, self.width):
                self._add(part, kind, spot, starts_word=True)
            return
        if self._used + width > self.width:
            self._wrap(0 if starts_word else min(_LONGEST_WORD, self.width - width))
            if starts_word and spot and _starts_with_one_space(text):
                text = text[1:]  # the row's end stands for the space
                width -= 1
        self.rows[-1].append(PlacedPiece(text, width, kind, spot, starts_word))
        self._used += width

    def _wrap(self, room: int) -> None:
        """Starts a row, taking the unfinished word along if it needs no more than `room`."""
        row = self.rows[-1]
        self.new_row()
        carried = 0
        for index in range(len(row) - 1, 0, -1):
            carried += row[index].width
            if carried > room:
                return
            if row[index].starts_word:
                self.rows[-1] = row[index:]
                del row[index:]
                self._used = carried
                self._drop_leading_space()
                return

    def _drop_leading_space(self) -> None:
        first = self.rows[-1][0]
        opening = "".join(piece.text for piece in self.rows[-1][:2])
        if first.spot and first.text and _starts_with_one_space(opening):
            self.rows[-1][0] = first._replace(text=first.text[1:], width=first.width - 1)
            self._used -= 1


def _starts_with_one_space(text: str) -> bool:
    """Whether the text starts with a space between words, as opposed to an indent."""
    return text.startswith(" ") and not text.startswith("  ")


def _continues_cluster(character: str) -> bool:
    is_skin_tone = "\U0001f3fb" <= character <= "\U0001f3ff"
    return character == _JOINER or is_skin_tone or unicodedata.category(character)[0] == "M"


class TokenPainter:
    """Turns rows into Textual strips. It caches them, since scrolling repaints every row."""

    def __init__(self, palette: Palette, base: Style, filters: Sequence[LineFilter]) -> None:
        self._styles = {kind: base + style for kind, style in palette.styles.items()}
        self._base = base
        self._filters = filters
        self._background = Color.parse(palette.background)
        self._in_round = Style(bgcolor=palette.panel)
        self._strips: dict[object, Strip] = {}

    def paint(self, row: Sequence[PlacedPiece], width: int, selected: Spot | None) -> Strip:
        if selected:
            rounds = {piece.spot.round for piece in row if piece.spot}
            if selected.round not in rounds:
                selected = None  # so that the cached strip serves wherever the cursor is
        key = (tuple(row), width, selected)
        strip = self._strips.get(key)
        if strip is None:
            if len(self._strips) > _ROWS_REMEMBERED:
                self._strips.clear()
            strip = self._strips[key] = self._strip(row, width, selected)
        return strip

    def _strip(self, row: Sequence[PlacedPiece], width: int, selected: Spot | None) -> Strip:
        def style_of(piece: PlacedPiece) -> Style:
            style = self._styles[piece.kind]
            if selected and piece.spot and piece.spot.round == selected.round:
                is_cursor = piece.spot == selected and piece.kind != "mark"
                return style + (Style(reverse=True) if is_cursor else self._in_round)
            return style

        segments = []
        for style, pieces in itertools.groupby(row, style_of):
            segments.append(Segment("".join(piece.text for piece in pieces), style))
        strip = Strip(segments).adjust_cell_length(width, self._base)
        for line_filter in self._filters:  # as for NO_COLOR
            strip = strip.apply_filter(line_filter, self._background)
        return strip
