"""The lines of styled text around the tokens, for the picture and the cast."""

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from specview.sessions.drawing.lines import wrapped
from specview.sessions.export import tables
from specview.sessions.export.document import Document
from specview.sessions.request import Request
from specview.sessions.text import one_line

_SEGMENTS_SHOWN = 12
_WARNINGS_SHOWN = 8
_PROMPT_ROWS = 3


def heading(document: Document, width: int) -> list[Text]:
    palette = document.palette
    title = Text.assemble(
        ("specview  ", f"bold {palette.accent}"), (one_line(document.title, 200), "bold")
    )
    subtitle = Text.assemble((one_line(tables.subtitle(document), 200), palette.muted))
    return [*wrapped(title, width), *wrapped(subtitle, width)]


def prompt(document: Document, request: Request, width: int) -> list[Text]:
    asked = one_line(request.prompt.text, (width - 8) * _PROMPT_ROWS) or f"request {request.id}"
    return wrapped(Text.assemble((f"❯ {asked}", document.palette.accent)), width)


def closing(document: Document, width: int) -> list[Text]:
    """The figures, the findings, and what was left out."""
    session, palette = document.session, document.palette
    segments = document.segments[:_SEGMENTS_SHOWN]
    lines = _columns(tables.figures(session, segments), width, palette.muted) if segments else []
    notes = tables.footnotes(session, segments)
    if len(session.segments) > len(segments):
        notes = f"The first {len(segments)} of {len(session.segments):,} segments. {notes}"
    lines += wrapped(Text.assemble((notes.replace("`", ""), palette.muted)), width)
    troubles = [words for level, words in tables.notices(document) if level != "info"]
    findings = [f"{finding.message} {finding.next_step}" for finding in document.findings]
    said = dict.fromkeys(filter(None, [document.omission, *findings, *troubles]))
    for words in list(said)[:_WARNINGS_SHOWN]:
        lines += wrapped(Text.assemble(("! ", palette.yellow), one_line(words, 400)), width)
    return lines


def _columns(table: tables.Table, width: int, muted: str) -> list[Text]:
    rows = [[one_line(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*rows, strict=True)]
    first = max(min(widths[0], width - sum(widths[1:])), 12)
    lines = [
        set_cell_size(row[0], first) + "".join(map(str.rjust, row[1:], widths[1:])) for row in rows
    ]
    return [Text.assemble((lines[0], muted)), *map(Text, lines[1:])]
