"""The card of an open round: the whole draft, the probabilities and the target's choice."""

from rich.cells import cell_len
from rich.text import Text

from specview.inspector.widgets.cards.card import Card, CardArea
from specview.inspector.widgets.tokens.layout import Spot
from specview.sessions.acceptance.rejections import MissKind, is_filler, miss_of
from specview.sessions.model.events import Alternative, Round
from specview.sessions.model.request import Request
from specview.sessions.model.session import Session
from specview.sessions.model.tokens import NO_TEXT, Fate, Token, probabilities_of, tokens_of
from specview.sessions.report.drawing.bars import bar
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import outcome_of
from specview.sessions.text.escapes import one_line
from specview.sessions.text.figures import percent

_TOKEN_WIDTH = 14
_BAR_WIDTH = 8
_MISSES = {
    MissKind.NEAR_TIE: "A near-tie.",
    MissKind.UNSURE: "The target itself was unsure.",
    MissKind.RUNNER_UP: "A runner-up.",
    MissKind.BLUNDER: "A blunder: the target was sure.",
}


def round_card(session: Session, request: Request, spot: Spot, area: CardArea) -> Card:
    width, _, palette = area
    round_ = request.rounds[spot.round]
    previous = request.rounds[spot.round - 1] if spot.round else None
    filler = is_filler(session, round_, previous)
    tokens = tokens_of(round_)
    place = min(spot.token, round_.drafted)
    heading = f"   {'token':<{_TOKEN_WIDTH}} {'':<10} {'target p':<{_BAR_WIDTH + 7}}"
    if round_.drafter_probs:
        heading += " drafter"
    if round_.target_top:
        heading += "  target's top"
    rows = [Text(heading, palette.muted)]
    for index, token in enumerate(tokens):
        fate = "filler" if filler and not token.kept else token.fate.value
        rows.append(_row(round_, token, fate, index == place, area))
    for line in _explanation(round_, tokens[place], filler, palette):
        rows += wrapped(line, width)
    label = one_line(session.segments[round_.segment].label)
    outcome = "no match" if filler and not round_.accepted else outcome_of(round_)
    return Card(f"Round {spot.round + 1} · {label} · {outcome}", rows, _timing(round_), place + 1)


def _row(round_: Round, token: Token, fate: str, selected: bool, area: CardArea) -> Text:
    width, _, palette = area
    position = token.position
    target, drafter = probabilities_of(token, round_)
    text = _quoted(token.text, _TOKEN_WIDTH)
    row = Text.assemble(
        ("▶" if selected else " ", palette.accent),
        ("+ " if token.from_target else f"{position + 1:<2}", palette.muted),
        (text, palette.fate(token.fate)),
        " " * (_TOKEN_WIDTH + 1 - cell_len(text)),
        f"{fate:<10} ",
    )
    row.append(bar(target, _BAR_WIDTH, palette.ink(token.fate), palette))
    row.append(f" {percent(target, 1):>6}")
    if round_.drafter_probs:
        row.append(("" if token.from_target else percent(drafter, 1)).rjust(8))
    if position < len(round_.target_top) and round_.target_top[position]:
        room = min(max(width - row.cell_len - len("   100%"), 5), _TOKEN_WIDTH)
        row.append(f"  {_listed(round_.target_top[position][:1], room)}", palette.muted)
    return row


def _explanation(round_: Round, token: Token, filler: bool, palette: Palette) -> list[Text]:
    lines = []
    position = token.position
    for who, tops in (("target ", round_.target_top), ("drafter", round_.drafter_top)):
        if position < len(tops) and len(tops[position]) > 1:
            lines.append(Text.assemble((f"{who} ", palette.muted), _listed(tops[position])))
    notes = [] if token.token_id is None else [f"Id {token.token_id}."]
    if filler and token.fate is not Fate.ACCEPTED:
        notes.append(
            "With no match to copy, vLLM repeats the last token, and counts it as drafted."
        )
    elif token.fate is Fate.REJECTED and (miss := miss_of(round_)):
        notes.append(_MISSES[miss])
    if round_.estimated:
        notes.append("Estimated from the stream: drafts are not available from this source.")
    elif not round_.target_probs and round_.token_prob is None:
        if round_.drafted:
            notes.append("Probabilities are not available from this source.")
    elif token.fate is Fate.DISCARDED:
        notes.append("Its p assumes the rejected token had been kept.")
    else:
        notes.append("p is before temperature, top-p and penalties.")
    if token.text == "":
        notes.append("It holds part of a character.")
    if round_.cut:
        notes.append(f"The answer ended after {round_.kept} of this round's tokens.")
    return [*lines, Text(" ".join(notes), palette.muted)]


def _timing(round_: Round) -> str:
    times = (("draft", round_.draft_seconds), ("verify", round_.verify_seconds))
    parts = [f"{name} {seconds * 1000:.1f} ms" for name, seconds in times if seconds]
    if round_.seconds is not None:
        parts.append(f"round {round_.seconds * 1000:.1f} ms")
    return " · ".join([*parts, "esc closes"])


def _listed(alternatives: tuple[Alternative, ...], width: int = _TOKEN_WIDTH) -> str:
    return "  ".join(
        f"{_quoted(alternative.text, width)} {percent(alternative.probability)}"
        for alternative in alternatives
    )


def _quoted(text: str | None, width: int) -> str:
    if text is None:
        return NO_TEXT
    shown = Text(one_line(text))
    shown.truncate(width - 2, overflow="ellipsis")
    return f'"{shown}"'
