"""One HTML page that loads nothing. Its policy lets only its own style and script run."""

import base64
import dataclasses
import hashlib
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path

from specview.sessions.drawing.palette import DARK, LIGHT, Palette
from specview.sessions.export import charts, tables
from specview.sessions.export.document import Document
from specview.sessions.export.writers.page_tokens import answers_html
from specview.sessions.text import one_line
from specview.sessions.tokens import Fate

_COLOURS = [field.name for field in dataclasses.fields(Palette) if field.type is str]
# The charts name their colours, so that they follow the theme.
_THEMED = dataclasses.replace(
    DARK,
    muted="var(--muted)",
    panel="var(--panel)",
    series=tuple(f"var(--series{at})" for at in range(len(DARK.series))),
)


def write(document: Document) -> Iterator[str]:
    style = _theme_css() + Path(__file__).with_name("page.css").read_text("utf-8")
    script = Path(__file__).with_name("page.js").read_text("utf-8")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    theme = f' data-theme="{document.theme}"' if document.theme else ""
    title = _text(document.title)
    yield (
        f'<!doctype html>\n<html lang="en"{theme}><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title} · specview</title>\n<style>{style}</style></head>\n<body>"
        f'<header><div><div class="brand">specview</div><h1>{title}</h1>'
        f'<p class="muted">{_text(tables.subtitle(document))}</p></div>'
        '<button id="theme" hidden>Dark or light</button></header><main>\n'
    )
    for section in (_findings, _figures, _charts, _answers, _configuration):
        yield from section(document)
    yield (
        "</main><footer>Made by <code>specview export</code>. This page loads nothing.</footer>"
        f'<div id="details" role="status" hidden></div>\n<script>{script}</script></body></html>\n'
    )


def _findings(document: Document) -> Iterator[str]:
    yield "<h2>Findings</h2>"
    for finding in document.findings:
        segment = document.session.segments.get(-1 if finding.segment is None else finding.segment)
        where = " · ".join([finding.code, *([tables.name_of(segment)] if segment else [])])
        yield (
            f'<div class="card warning"><h3>{_prose(finding.message)}</h3>'
            f'<p class="muted small">{_text(where)} · {_text(finding.evidence)}</p>'
            f"<p>Next: {_prose(finding.next_step)}</p></div>\n"
        )
    if not document.findings:
        yield '<p class="muted">None.</p>'
    for level, words in tables.notices(document):
        look = "muted small" if level == "info" else f"card {level}"
        yield f'<p class="{look}">{"" if level == "info" else f"{level}: "}{_prose(words)}</p>\n'
    if error := tables.last_error(document.session):
        yield f'<pre class="card small scroll">{escape(error)}</pre>\n'


def _figures(document: Document) -> Iterator[str]:
    session = document.session
    segments = list(session.segments.values())
    if (speedups := tables.speedups(session)).rows:
        yield "<h2>Measured speed-up against no drafter</h2>"
        yield f'<div class="card">{_table(speedups)}</div>'
    if segments:
        yield f'<h2>Figures</h2><div class="card">{_table(tables.figures(session, segments))}</div>'
        notes = " ".join(tables.footnotes(session, segments))
        yield f'<p class="muted small">{_prose(notes)}</p>\n'


def _charts(document: Document) -> Iterator[str]:
    segments = charts.charted_segments(document.session)
    if not (drawn := charts.charts_of(segments, _THEMED)):
        return
    yield '<h2>Acceptance</h2><div class="keys">'
    for index, segment in enumerate(segments):
        key = (
            f'<svg width="28" height="12" aria-hidden="true">{charts.key_of(index, _THEMED)}</svg>'
        )
        yield f"<span>{key}{_text(tables.name_of(segment))}</span>"
    yield '</div><div class="charts">'
    for chart in drawn:
        yield (
            f'<figure class="card"><figcaption><h3>{chart.title}</h3><p>{chart.explanation}</p>'
            f'</figcaption><svg viewBox="0 0 {charts.WIDTH} {charts.HEIGHT}" role="img" '
            f'aria-label="{chart.title}">{chart.drawing}</svg></figure>\n'
        )
    yield "</div>"
    everything = list(document.session.segments.values())
    if (positions := tables.positions(everything)).rows:
        partial = f" (the charts show {len(segments)})" * (len(positions.rows) > len(segments))
        yield (
            f'<details><summary class="muted small">Every segment by position{partial}</summary>'
            f'<div class="card">{_table(positions)}</div></details>\n'
        )


def _answers(document: Document) -> Iterator[str]:
    yield "<h2>Tokens</h2>"
    if not document.answers:
        yield '<p class="muted">Tokens are not available from this source.</p>'
        return
    if document.omission:
        yield f'<p class="card warning">{document.omission}</p>'
    yield "<section>"
    yield from answers_html(document)
    yield "</section>"


def _configuration(document: Document) -> Iterator[str]:
    shared, differing = tables.configuration(
        document.session, [*document.session.segments.values()]
    )
    if not (shared or differing.rows):
        return
    settings = "".join(f"<dt>{_text(k)}</dt><dd>{_text(v)}</dd>" for k, v in shared.items())
    yield '<h2>Configuration</h2><div class="card words">'
    yield f"{_table(differing) if differing.rows else ''}<dl>{settings}</dl></div>\n"


def _table(table: tables.Table) -> str:
    head = "".join(f"<th>{_text(name)}</th>" for name in table.header)
    rows = ("".join(f"<td>{_text(cell)}</td>" for cell in row) for row in table.rows)
    body = "\n".join(f"<tr>{row}</tr>" for row in (head, *rows))
    return f'<div class="scroll"><table>{body}</table></div>'


def _text(text: str) -> str:
    return escape(one_line(text))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(text))


def _theme_css() -> str:
    def variables(palette: Palette) -> str:
        colours = {name: getattr(palette, name) for name in _COLOURS}
        colours |= {f"series{at}": colour for at, colour in enumerate(palette.series)}
        colours |= {fate.value: getattr(palette.fate(fate).color, "name", "") for fate in Fate}
        declared = "".join(f"--{name}:{colour};" for name, colour in colours.items())
        return f"{{color-scheme:{'dark' if palette.dark else 'light'};{declared}}}\n"

    return (
        f":root{variables(LIGHT)}:root[data-theme=dark]{variables(DARK)}"
        "@media screen and (prefers-color-scheme:dark)"
        f"{{:root:not([data-theme]){variables(DARK)}}}\n" + "".join(map(_fate_css, Fate))
    )


def _fate_css(fate: Fate) -> str:
    style = DARK.fate(fate)
    looks = {
        "font-weight:700": style.bold,
        "font-style:italic": style.italic,
        "text-decoration:underline": style.underline,
        "text-decoration:line-through": style.strike,
    }
    return f".{fate}{{color:var(--{fate});{';'.join(css for css, on in looks.items() if on)}}}\n"


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
