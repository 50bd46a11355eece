"""A round as the tokens that a reader sees, each with what became of it."""

from enum import StrEnum
from typing import NamedTuple, TypeVar

from specview.sessions.model.events import Round
from specview.sessions.text.escapes import one_line, printable

T = TypeVar("T")

NO_TEXT = "▪"


class Fate(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    DISCARDED = "discarded"
    UNVERIFIED = "unverified"
    CORRECTION = "correction"
    BONUS = "bonus"
    PLAIN = "plain"


class Token(NamedTuple):
    fate: Fate
    position: int  # in the draft; for the target's token, the position that it fills
    text: str | None  # None where it is not known or was not recorded
    token_id: int | None
    kept: bool  # part of the answer
    special: bool

    @property
    def from_target(self) -> bool:
        return self.fate in (Fate.CORRECTION, Fate.BONUS, Fate.PLAIN)

    @property
    def shown(self) -> str:
        """The text, safe for a terminal. One that was not kept is one line, and never blank."""
        if self.text is None:
            return NO_TEXT
        if self.kept:
            return printable(self.text)
        text = one_line(self.text)
        if text.isspace():
            return "·" * len(text)
        return text or "\ufffd"


def tokens_of(round_: Round) -> list[Token]:
    """The whole draft in order, then the target's token."""
    accepted, verified, kept = round_.accepted, round_.verified, round_.kept
    tokens = []
    for position in range(round_.drafted):
        if position < accepted:
            fate = Fate.ACCEPTED
        elif position >= verified:
            fate = Fate.UNVERIFIED
        elif position == accepted:
            fate = Fate.REJECTED
        else:
            fate = Fate.DISCARDED
        text = _at(round_.draft_text, position)
        token_id = _at(round_.draft_ids, position)
        is_kept = position < accepted and position < kept
        tokens.append(Token(fate, position, text, token_id, is_kept, position in round_.special))
    tokens.append(_target_token(round_))
    return tokens


def _target_token(round_: Round) -> Token:
    # A stream does not tell whether a draft token was rejected, so an estimate's token is plain.
    if round_.estimated or not round_.verified:
        fate = Fate.PLAIN
    elif round_.has_rejection:
        fate = Fate.CORRECTION
    else:
        fate = Fate.BONUS
    is_recorded = round_.token_id is not None or round_.token_text
    text = round_.token_text if is_recorded else None
    special = round_.drafted in round_.special
    return Token(fate, round_.accepted, text, round_.token_id, round_.cut == 0, special)


def _at(values: tuple[T, ...], position: int) -> T | None:
    return values[position] if position < len(values) else None


def probabilities_of(token: Token, round_: Round) -> tuple[float | None, float | None]:
    """The token's probability for the target and for the drafter, where they were recorded."""
    if token.from_target:
        return round_.token_prob, None
    return _at(round_.target_probs, token.position), _at(round_.drafter_probs, token.position)


def stream_of(round_: Round) -> list[Token]:
    """What the token stream shows of a round: nothing that lies past the end of the answer."""
    tokens = tokens_of(round_)
    return tokens[: round_.kept] if round_.cut else tokens
