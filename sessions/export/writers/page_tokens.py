"""The page's answers: every token, with its details in its title."""

from collections.abc import Iterator, Sequence
from html import escape

from specview.sessions.drawing.palette import MEANINGS
from specview.sessions.drawing.stream import Piece, legend, pieces_by_round
from specview.sessions.events import Alternative, Round
from specview.sessions.export.document import Answer, Document
from specview.sessions.figures import percent, plural
from specview.sessions.text import one_line, printable
from specview.sessions.tokens import Token

_PROMPT_CHARACTERS = 4000
_ENDINGS = {
    "length": "reached the token limit",
    "cancelled": "stopped",
    "error": "ended by an error",
}


def answers_html(document: Document) -> Iterator[str]:
    samples = "".join(_span(p, MEANINGS[p.token.fate] if p.token else "") for p in legend())
    yield (
        f'<div class="legend"><pre>{samples}</pre>'
        '<label><input type="checkbox" id="kept-only"> only the answer</label></div>'
        '<p class="muted small">Point at a token for its details, or press Tab and then ← →.</p>'
    )
    for answer in document.answers:
        yield from _answer(document, answer)


def _answer(document: Document, answer: Answer) -> Iterator[str]:
    request = answer.request
    facts = [
        request.prompt.category,
        plural(request.tokens, "token"),
        plural(len(request.rounds), "round"),
        _ENDINGS.get(request.ended.reason) if request.ended else "unfinished",
    ]
    yield (
        f'<article class="card"><h3>Request {request.id} '
        f'<span class="muted small">{escape(one_line(" · ".join(filter(None, facts))))}</span></h3>'
    )
    turns = (
        f"<b>{escape(one_line(message.role, 20))}</b> {escape(_shortened(message.content))}"
        for message in request.prompt.messages
    )
    yield '<div class="prompt">' + "\n".join(turns) + "</div>"
    yield f'<div class="stream" tabindex="0" role="group" aria-label="Answer {request.id}">'
    rounds = zip(answer.rounds, pieces_by_round(document.session, answer.rounds), strict=True)
    for number, (round_, pieces) in enumerate(rounds, 1):
        where = _where(number, round_, document.session.segments[round_.segment].label)
        for piece in pieces:
            yield _span(piece, _details(piece.token, round_, where) if piece.token else "")
    yield "</div></article>\n"


def _span(piece: Piece, title: str) -> str:
    attribute = f' title="{escape(title)}"' if title else ""
    text = escape(piece.text).replace("↵\n", '<span class="break">↵</span>\n')
    return f'<span class="{piece.kind}"{attribute}>{text}</span>'


def _where(number: int, round_: Round, label: str) -> str:
    outcome = f"{round_.accepted} of {round_.drafted} accepted" if round_.drafted else "no draft"
    parts = [f"round {number}", one_line(label)]
    parts.append("estimated from the stream" if round_.estimated else outcome)
    if round_.seconds is not None:
        parts.append(f"{round_.seconds * 1000:.1f} ms")
    return " · ".join(parts)


def _details(token: Token, round_: Round, where: str) -> str:
    at = token.position
    name = [] if token.text is None else [_quoted(token.text)]
    name.append(token.fate if token.from_target else f"{token.fate} at position {at + 1}")
    chances = {
        "target": round_.token_prob if token.from_target else _at(round_.target_probs, at),
        "drafter": None if token.from_target else _at(round_.drafter_probs, at),
    }
    facts = [f"{who} p {percent(p, 1)}" for who, p in chances.items() if p is not None]
    if token.token_id is not None:
        facts.append(f"id {token.token_id}")
    lines = [" ".join(name), where, " · ".join(facts)]
    if at < len(round_.target_top) and round_.target_top[at]:
        lines += ["The target's choices, before temperature:", *_choices(round_.target_top[at])]
    return "\n".join(filter(None, lines))


def _choices(top: Sequence[Alternative]) -> list[str]:
    return [f"{percent(one.probability, 1):>6}  {_quoted(one.text)}" for one in top[:5]]


def _at(values: Sequence[float | None], position: int) -> float | None:
    return values[position] if position < len(values) else None


def _quoted(text: str) -> str:
    return f"“{one_line(text, 40)}”"


def _shortened(text: str) -> str:
    half, hidden = _PROMPT_CHARACTERS // 2, len(text) - _PROMPT_CHARACTERS
    if hidden > 0:
        text = f"{text[:half]}\n… {plural(hidden, 'character')} left out …\n{text[-half:]}"
    return printable(text)
