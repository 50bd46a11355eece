"""A round as the tokens that a reader sees, each with what became of it."""

from enum import StrEnum
from typing import NamedTuple

from specview.sessions.model.events import Round
from specview.sessions.text.escapes import one_line, printable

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
        """Safe for a terminal. A token that was not kept stays on one line and is never blank."""
        if self.text is None:
            return NO_TEXT
        if self.kept:
            return printable(self.text)
        text = one_line(self.text)
        return "·" * len(text) if text.isspace() else text or "\ufffd"


def tokens_of(round_: Round) -> list[Token]:
    """The whole draft in order, then the target's token."""
    accepted, verified, kept = round_.accepted, round_.verified, round_.kept
    tokens = []
    for position in range(round_.drafted):
        if position < accepted:
            fate = Fate.ACCEPTED
        elif position >= verified:
            fate = Fate.UNVERIFIED
        else:
            fate = Fate.REJECTED if position == accepted else Fate.DISCARDED
        text = round_.draft_text[position] if position < len(round_.draft_text) else None
        token_id = round_.draft_ids[position] if position < len(round_.draft_ids) else None
        is_kept = position < accepted and position < kept
        tokens.append(Token(fate, position, text, token_id, is_kept, position in round_.special))
    fate = Fate.CORRECTION if accepted < verified else Fate.BONUS if verified else Fate.PLAIN
    if round_.estimated:  # the stream does not tell whether a draft token was refused
        fate = Fate.PLAIN
    text = None if round_.token_id is None and not round_.token_text else round_.token_text
    special = round_.drafted in round_.special
    tokens.append(Token(fate, accepted, text, round_.token_id, round_.cut == 0, special))
    return tokens


def probabilities_of(token: Token, round_: Round) -> tuple[float | None, float | None]:
    """The target's and the drafter's, where they were recorded."""
    if token.from_target:
        return round_.token_prob, None
    target, drafter = (
        values[token.position] if token.position < len(values) else None
        for values in (round_.target_probs, round_.drafter_probs)
    )
    return target, drafter


def stream_of(round_: Round) -> list[Token]:
    """What the token stream shows of a round: nothing that lies past the end of the answer."""
    tokens = tokens_of(round_)
    return tokens[: round_.kept] if round_.cut else tokens
