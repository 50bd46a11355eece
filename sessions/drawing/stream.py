"""An answer as a run of marked pieces, for media that wrap lines by themselves."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.console import Console
from rich.style import Style
from rich.text import Text

from specview.sessions.drawing.palette import DROPPED_CLOSE, DROPPED_OPEN, Palette
from specview.sessions.events import Round
from specview.sessions.session import Session
from specview.sessions.text import one_line
from specview.sessions.tokens import Fate, Token, stream_of

CONSOLE = Console(file=io.StringIO(), color_system="truecolor")


class Piece(NamedTuple):
    text: str  # safe for a terminal
    kind: str  # a Fate; mark, around drafts that were not kept; or change, where a segment starts
    token: Token | None = None


def pieces_by_round(session: Session, rounds: Iterable[Round]) -> Iterator[list[Piece]]:
    segment = None
    for round_ in rounds:
        pieces = list(_pieces(round_))
        if segment not in (None, round_.segment):
            label = one_line(session.segments[round_.segment].label)
            pieces.insert(0, Piece(f" ◆ {label} ", "change"))
        segment = round_.segment
        yield pieces


def styled(pieces: Iterable[Piece], palette: Palette) -> Text:
    text = Text()
    for piece in pieces:
        if piece.token:
            style = palette.fate(piece.token.fate)
        elif piece.kind == "change":
            style = Style(color=palette.yellow, reverse=True)
        else:
            style = Style(color=palette.muted)
        text.append(piece.text, style)
    return text


def styled_rows(
    session: Session, rounds: Iterable[Round], width: int, palette: Palette
) -> list[Text]:
    pieces = (piece for pieces in pieces_by_round(session, rounds) for piece in pieces)
    return wrapped(styled(pieces, palette), width)


def wrapped(text: Text, width: int) -> list[Text]:
    return list(text.wrap(CONSOLE, max(width, 2)))


def legend() -> list[Piece]:
    def sample(fate: Fate) -> Piece:
        return Piece(fate.value, fate, Token(fate, 0, fate.value, None, True, False))

    gap = Piece("  ", "mark")
    return [
        *(sample(Fate.ACCEPTED), gap, Piece(DROPPED_OPEN, "mark"), sample(Fate.REJECTED)),
        *(Piece(" ", "mark"), sample(Fate.DISCARDED), Piece(DROPPED_CLOSE, "mark"), gap),
        *(sample(Fate.CORRECTION), gap, sample(Fate.BONUS), gap, sample(Fate.PLAIN)),
    ]


def _pieces(round_: Round) -> Iterator[Piece]:
    dropping = False
    for token in stream_of(round_):
        text = token.shown
        if not token.kept and not dropping:  # the mark goes after the space, next to the word
            yield Piece(" " * text.startswith(" ") + DROPPED_OPEN, "mark")
            text = text.removeprefix(" ")
        elif token.kept and dropping:
            yield Piece(DROPPED_CLOSE, "mark")
        dropping = not token.kept
        yield Piece(text.replace("\n", "↵\n"), token.fate, token)
