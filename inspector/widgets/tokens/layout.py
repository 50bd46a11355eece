"""Wraps an answer's tokens into rows."""

import re
import unicodedata
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from specview.sessions.drawing.palette import DROPPED_CLOSE, DROPPED_OPEN
from specview.sessions.events import Round
from specview.sessions.tokens import NO_TEXT, Fate, stream_of

_LONGEST_WORD = 24  # cells that may move to the next row to keep a word whole
_JOINER = "\u200d"


class Spot(NamedTuple):
    """A token, as its round in the request and its place in `tokens_of` that round."""

    round: int
    token: int


class Piece(NamedTuple):
    text: str
    width: int
    kind: str  # a Fate, or: answer, mark, marker, prompt, note, error
    spot: Spot | None = None
    starts_word: bool = False


class TokenLayout:
    def __init__(self, width: int, drafts: bool) -> None:
        self.width = max(width, 2)
        self.drafts = drafts
        self.rows: list[list[Piece]] = [[]]
        self._used = 0

    def add_paragraph(self, text: str, kind: str) -> None:
        self.end_row()
        for line in text.split("\n"):
            for word in re.findall(r"\S+\s*|\s+", line):
                self._add(word, kind, None, True)
            self.new_row()

    def add_marker(self, text: str) -> None:
        self._add(f" ◆ {text} ", "marker", None, True)

    def add_round(self, index: int, round_: Round) -> None:
        dropping = False
        for place, token in enumerate(stream_of(round_)):
            spot, text = Spot(index, place), token.shown
            if not self.drafts:
                if token.kept and not token.special:
                    self._add_kept(text, "answer", spot)
            elif token.kept:
                if dropping:
                    self._add(DROPPED_CLOSE, "mark", None, False)
                self._add_kept(text, token.fate, spot)
            else:
                starts_word = text[0] == " "
                if not dropping:  # the mark goes after the space, next to the word
                    if starts_word:
                        self._add(" ", "mark", spot, True)
                    self._add(DROPPED_OPEN, "mark", spot, False)
                    text, starts_word, dropping = text.removeprefix(" "), False, True
                self._add(text, token.fate, spot, starts_word)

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
                self._add(line + ("↵" if self.drafts else ""), kind, spot, line[:1] == " ")
                self.new_row()
            if not text:
                return
        if kind == Fate.CORRECTION and text[:1] == " " and text.strip():
            self._add(" ", "mark", spot, True)  # the underline starts at the word
            self._add(text[1:], kind, spot, False)
        elif text.isascii() or not self._join_cluster(text):
            self._add(text, kind, spot, text[:1] in (" ", NO_TEXT))

    def _join_cluster(self, text: str) -> bool:
        """An accent or the rest of an emoji must be drawn with the token that it continues."""
        row = self.rows[-1]
        for at in reversed(range(len(row))):
            piece = row[at]
            if piece.text and piece.kind not in ("mark", "rejected", "discarded", "unverified"):
                if not (piece.text.endswith(_JOINER) or _continues_cluster(text[0])):
                    return False
                width = cell_len(piece.text + text)
                row[at] = piece._replace(text=piece.text + text, width=width)
                self._used += width - piece.width
                return True
        return False

    def _add(self, text: str, kind: str, spot: Spot | None, starts_word: bool) -> None:
        width = len(text) if text.isascii() else cell_len(text)
        if width > self.width:
            for part in chop_cells(text, self.width):
                self._add(part, kind, spot, True)
            return
        if self._used + width > self.width:
            self._wrap(0 if starts_word else min(_LONGEST_WORD, self.width - width))
            if starts_word and spot and text[:1] == " " and text[1:2] != " ":
                text, width = text[1:], width - 1  # the row's end stands for the space
        self.rows[-1].append(Piece(text, width, kind, spot, starts_word))
        self._used += width

    def _wrap(self, room: int) -> None:
        """Starts a row, taking the unfinished word along if it needs no more than `room`."""
        row, carried = self.rows[-1], 0
        self.new_row()
        for at in range(len(row) - 1, 0, -1):
            carried += row[at].width
            if carried > room:
                return
            if row[at].starts_word:
                self.rows[-1], row[at:] = row[at:], []
                self._used = carried
                self._drop_leading_space()
                return

    def _drop_leading_space(self) -> None:
        first, *rest = self.rows[-1]
        text = first.text + "".join(piece.text for piece in rest[:1])
        if first.spot and first.text[:1] == " " and text[1:2] != " ":
            self.rows[-1][0] = first._replace(text=first.text[1:], width=first.width - 1)
            self._used -= 1


def _continues_cluster(character: str) -> bool:
    is_skin_tone = "\U0001f3fb" <= character <= "\U0001f3ff"
    return character == _JOINER or is_skin_tone or unicodedata.category(character)[0] == "M"
