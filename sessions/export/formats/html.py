"""One HTML page that loads nothing. Its policy lets only its own style and script run."""

import base64
import dataclasses
import hashlib
from collections.abc import Iterator

import jinja2
from markupsafe import Markup, escape

from specview.sessions.export import charts, contents, html_blocks
from specview.sessions.export.source import ExportSource
from specview.sessions.model.events import Round
from specview.sessions.model.tokens import Fate, Token, probabilities_of
from specview.sessions.report.document import Document, phrases_of
from specview.sessions.report.drawing import stream
from specview.sessions.report.drawing.palette import DARK, LIGHT
from specview.sessions.report.over_time import over_time_blocks
from specview.sessions.report.recording import is_sweep
from specview.sessions.text.escapes import one_line, printable, without_middle
from specview.sessions.text.figures import percent, plural

SUMMARY = "one self-contained page"
LIMIT = 20_000
_CHOICES_SHOWN = 5
# The charts name their colours, so that they follow the theme.
_THEMED = dataclasses.replace(
    DARK,
    text="var(--text)",
    green="var(--green)",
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
    templates.filters |= {
        "bar_scale": html_blocks.bar_scale,
        "details": _details,
        "digest": _digest,
        "group_spans": html_blocks.group_spans,
        "in_parts": html_blocks.in_parts,
        "kind": lambda block: type(block).__name__,
        "lines": _lines,
        "percent": percent,
        "plural": plural,
        "prose": html_blocks.prose,
        "without_middle": without_middle,
    }
    templates.globals |= {"charts": charts, "stream": stream, "phrases_of": phrases_of}
    templates.globals |= {"Fate": Fate, "DARK": DARK, "LIGHT": LIGHT, "THEMED": _THEMED}
    opening, *evidence = contents.report_of(source).sections()
    appendix = [*over_time_blocks(source.session), *contents.configuration_blocks(source.session)]
    return templates.get_template("page.html").generate(
        source=source,
        subtitle=contents.subtitle(source),
        answer=opening.blocks[1:],  # the page's title takes the place of its heading
        evidence=[*evidence, *Document(appendix).sections()],
        notes=contents.export_notes(source),
        folds_tokens=is_sweep(source.session),
    )


def _without_controls(value: object) -> object:
    """Escaping leaves control characters in, so every value passes here first."""
    return value if isinstance(value, Markup) else one_line(str(value))


def _lines(text: str) -> Markup:
    return escape(printable(text))


def _digest(source: str) -> Markup:
    digest = base64.b64encode(hashlib.sha256(source.encode()).digest())
    return Markup(f"'sha256-{digest.decode()}'")


def _details(token: Token, round_: Round, number: int, label: str) -> str:
    """A token's title, which page.js shows as a card."""
    position = token.position
    name = [] if token.text is None else [stream.quoted(token.text)]
    name.append(token.fate if token.from_target else f"{token.fate} at position {position + 1}")
    where = [f"round {number}", one_line(label), stream.outcome_of(round_)]
    if round_.seconds is not None:
        where.append(f"{round_.seconds * 1000:.1f} ms")
    chances = zip(("target", "drafter"), probabilities_of(token, round_), strict=True)
    facts = [
        f"{who} p {percent(probability, 1)}"
        for who, probability in chances
        if probability is not None
    ]
    if token.token_id is not None:
        facts.append(f"id {token.token_id}")
    lines = [" ".join(name), " · ".join(where), " · ".join(facts)]
    if position < len(round_.target_top) and round_.target_top[position]:
        top = round_.target_top[position][:_CHOICES_SHOWN]
        lines.append("The target's choices, before temperature:")
        lines += [
            f"{percent(choice.probability, 1):>6}  {stream.quoted(choice.text)}" for choice in top
        ]
    return "\n".join(filter(None, lines))
