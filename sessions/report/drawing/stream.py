"""An answer as a run of marked pieces: the one place that shows what became of a token."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import NamedTuple

from rich.text import Text

from specview.sessions.acceptance.rejections import is_filler
from specview.sessions.model.events import Round
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import Fate, Token, stream_of
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import one_line

ENDINGS = {
    "length": "reached the token limit",
    "cancelled": "stopped",
    "error": "ended by an error",
}
MEANINGS = {
    Fate.ACCEPTED: "drafted, and the target agreed",
    Fate.REJECTED: "the first draft token that the target refused",
    Fate.DISCARDED: "drafted after the rejected token, so thrown away",
    Fate.UNVERIFIED: "drafted, but never sent to the target",
    Fate.CORRECTION: "the target's token in place of the rejected one",
    Fate.BONUS: "the target's extra token after a fully accepted draft",
    Fate.PLAIN: "the target's token, where no draft is known",
}
# Around the part of a draft that was not kept, since some terminals cannot strike text through.
_OPEN, _CLOSE = "‹", "›"
# For output with no styles at all, after `git diff --word-diff`.
_PLAIN_MARKS = {
    Fate.REJECTED: "[-{}-]",
    Fate.DISCARDED: "[~{}~]",
    Fate.UNVERIFIED: "[?{}?]",
    Fate.CORRECTION: "{{+{}+}}",
    Fate.BONUS: "{{*{}*}}",
    "change": "{}◆ ",
}


class Piece(NamedTuple):
    text: str  # safe for a terminal
    kind: str  # a key of Palette.styles
    place: int | None = None  # in `tokens_of` its round; an opening mark has its first token's
    token: Token | None = None


def pieces_of(round_: Round, filler: bool = False) -> Iterator[Piece]:
    """A round's pieces. With `filler` its draft was only padding, so dropped tokens are hidden."""
    dropping = False
    for place, token in enumerate(stream_of(round_)):
        text = token.shown
        if filler and token.fate is not Fate.ACCEPTED:
            if token.kept:
                yield Piece(text, Fate.PLAIN, place, token)
            continue
        if token.kept and dropping:
            yield Piece(_CLOSE, "mark")
        elif not (token.kept or dropping):
            if text[0] == " ":  # the mark goes after the space, next to the word
                text = text[1:]
                yield Piece(" ", "mark", place)
            yield Piece(_OPEN, "mark", place)
        dropping = not token.kept
        yield Piece(text, token.fate, place, token)


def change_to(session: Session, segment: int) -> Piece:
    return Piece(f" ◆ {one_line(session.segments[segment].label)} ", "change")


def pieces_by_round(
    session: Session, rounds: Iterable[Round], previous: Round | None = None
) -> Iterator[list[Piece]]:
    """Each round's pieces, with a mark where the setting changes. `previous` precedes `rounds`."""
    for round_ in rounds:
        pieces = []
        if previous and previous.segment != round_.segment:
            pieces.append(change_to(session, round_.segment))
        pieces += pieces_of(round_, is_filler(session, round_, previous))
        yield pieces
        previous = round_


def legend(gap: str = "  ", discarded: str = "discarded") -> list[Piece]:
    pieces = [
        Piece(Fate.ACCEPTED, Fate.ACCEPTED),
        Piece(gap, "answer"),
        Piece(_OPEN, "mark"),
        Piece(Fate.REJECTED, Fate.REJECTED),
        Piece(" ", "answer"),
        Piece(discarded, Fate.DISCARDED),
        Piece(_CLOSE, "mark"),
    ]
    for fate in (Fate.CORRECTION, Fate.BONUS, Fate.PLAIN):
        pieces += [Piece(gap, "answer"), Piece(fate, fate)]
    return pieces


def plain_legend() -> str:
    return "  ".join(plain([Piece(fate, fate)]) for fate in Fate if fate is not Fate.PLAIN)


def styled(pieces: Iterable[Piece], palette: Palette) -> Text:
    text = Text()
    for piece in pieces:
        text.append(piece.text.replace("\n", "↵\n"), palette.styles[piece.kind])
    return text


def plain(pieces: Iterable[Piece]) -> str:
    """The text with marks in place of styles, one pair around each run of a kind."""
    runs = []
    for kind, run in groupby(pieces, lambda piece: piece.kind):
        if kind != "mark":
            text = "".join(map(_plain_text, run))
            runs.append(_PLAIN_MARKS.get(kind, "{}").format(text))
    return "".join(runs)


def _plain_text(piece: Piece) -> str:
    """A token's whole text, with the leading space that an opening mark may have taken."""
    return piece.token.shown if piece.token else piece.text


def styled_answer(session: Session, rounds: Iterable[Round], palette: Palette) -> Text:
    return styled(chain.from_iterable(pieces_by_round(session, rounds)), palette)


def outcome_of(round_: Round) -> str:
    if round_.estimated:
        return "estimated from the stream"
    return f"{round_.accepted} of {round_.drafted} accepted" if round_.drafted else "no draft"


def quoted(token: str) -> str:
    return f"“{one_line(token, 30)}”" if token else "(part of a character)"
