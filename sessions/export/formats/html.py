"""One HTML page that loads nothing. Its policy lets only its own style and script run."""

import base64
import dataclasses
import hashlib
import re
from collections.abc import Iterator

import jinja2
from markupsafe import Markup, escape

from specview.sessions.drawing import stream
from specview.sessions.drawing.palette import DARK, LIGHT
from specview.sessions.events import Round
from specview.sessions.export import charts, tables
from specview.sessions.export.conclusion import conclusion_of
from specview.sessions.export.source import ExportSource
from specview.sessions.figures import percent, plural
from specview.sessions.text import one_line, printable, without_middle
from specview.sessions.tokens import Fate, Token, probabilities_of

SUMMARY = "one self-contained page"
LIMIT = 20_000
# The charts name their colours, so that they follow the theme.
_THEMED = dataclasses.replace(
    DARK,
    muted="var(--muted)",
    panel="var(--panel)",
    series=tuple(f"var(--series{at})" for at in range(len(DARK.series))),
)


def write(source: ExportSource) -> Iterator[str]:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("specview.sessions.export", "page"),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"lines": _lines, "prose": _prose, "digest": _digest, "plural": plural}
    templates.filters |= {"without_middle": without_middle, "details": _details}
    templates.globals |= {"charts": charts, "tables": tables, "stream": stream, "Fate": Fate}
    templates.globals |= {"DARK": DARK, "LIGHT": LIGHT, "THEMED": _THEMED}
    templates.globals["conclusion_of"] = conclusion_of
    return templates.get_template("page.html").generate(source=source)


def _without_controls(value: object) -> object:
    """Escaping leaves control characters in, so every value passes here first."""
    return value if isinstance(value, Markup) else one_line(str(value))


def _lines(text: str) -> Markup:
    return escape(printable(text))


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(one_line(text))))


def _digest(source: str) -> Markup:
    digest = base64.b64encode(hashlib.sha256(source.encode()).digest())
    return Markup(f"'sha256-{digest.decode()}'")


def _details(token: Token, round_: Round, number: int, label: str) -> str:
    """A token's title, which page.js shows as a card."""
    at = token.position
    name = [] if token.text is None else [stream.quoted(token.text)]
    name.append(token.fate if token.from_target else f"{token.fate} at position {at + 1}")
    where = [f"round {number}", one_line(label), stream.outcome_of(round_)]
    if round_.seconds is not None:
        where.append(f"{round_.seconds * 1000:.1f} ms")
    chances = zip(("target", "drafter"), probabilities_of(token, round_), strict=True)
    facts = [f"{who} p {percent(p, 1)}" for who, p in chances if p is not None]
    if token.token_id is not None:
        facts.append(f"id {token.token_id}")
    lines = [" ".join(name), " · ".join(where), " · ".join(facts)]
    if at < len(round_.target_top) and (top := round_.target_top[at][:5]):
        lines.append("The target's choices, before temperature:")
        lines += [f"{percent(one.probability, 1):>6}  {stream.quoted(one.text)}" for one in top]
    return "\n".join(filter(None, lines))
