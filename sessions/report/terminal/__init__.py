"""Draws a Document as Rich text, for a terminal or a Textual screen.

It reads well at 80 columns, with or without colour.
"""

from collections.abc import Iterator, Sequence

from rich.text import Text

from specview.sessions.report.document import (
    BarChart,
    Block,
    Callout,
    Document,
    FactList,
    Heading,
    Headline,
    LineChart,
    Phrase,
    PositionChart,
    Sentence,
    ShellCommand,
    Table,
    Words,
)
from specview.sessions.report.drawing.lines import wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.terminal import charts
from specview.sessions.report.terminal.table import table_lines
from specview.sessions.report.terminal.words import style_of, text_of
from specview.sessions.text.escapes import one_line

_INDENT = 2


def document_lines(document: Document, width: int, palette: Palette) -> list[Text]:
    """The document's lines. Only a command, or a table that cannot fit, exceeds `width`."""
    lines: list[Text] = []
    previous: Block | None = None
    for block in document.blocks:
        if previous and _needs_blank_line(previous, block):
            lines.append(Text())
        if isinstance(block, Heading):
            lines.append(_heading(block, width, palette))
        else:
            for line in _block_lines(block, width - _INDENT, palette):
                lines.append(Text.assemble(" " * _INDENT, line))
        previous = block
    for line in lines:
        _strip_end(line)
    return lines


def document_text(document: Document, width: int, palette: Palette) -> Text:
    """The same lines as one renderable, for a widget, where even a command has to wrap."""
    lines = []
    for line in document_lines(document, width, palette):
        if line.cell_len > width:
            lines += _hanging(line[:_INDENT], line[_INDENT:], width)
        else:
            lines.append(line)
    return Text("\n").join(lines)


def _needs_blank_line(previous: Block, block: Block) -> bool:
    if isinstance(block, Heading):
        return True
    if isinstance(previous, Heading):
        return False
    if isinstance(previous, Sentence | FactList) and isinstance(block, Sentence | FactList):
        return False
    return not (isinstance(previous, Headline | Sentence) and isinstance(block, ShellCommand))


def _block_lines(block: Block, width: int, palette: Palette) -> Sequence[Text]:
    match block:
        case Headline():
            answer = (one_line(block.answer), f"bold {style_of(block.tone, palette)}")
            return wrapped(Text.assemble(answer, " ", one_line(block.reason)), width)
        case Sentence():
            lead = Text("• " if block.bullet else "")
            return _hanging(lead, text_of(block.words, palette, block.tone), width)
        case FactList():
            return list(_facts(block.rows, width, palette))
        case Callout():
            return list(_callout(block, width, palette))
        case ShellCommand():
            return [Text(one_line(block.text), palette.accent)]
        case Table():
            return table_lines(block, width, palette)
        case PositionChart():
            return charts.position_lines(block, width, palette)
        case BarChart():
            return charts.bar_lines(block, width, palette)
        case LineChart():
            return charts.line_chart_lines(block, width, palette)
    raise TypeError(f"cannot draw {block!r}")


def _heading(heading: Heading, width: int, palette: Palette) -> Text:
    aside = Text(f" {one_line(heading.aside)}" if heading.aside else "", palette.muted)
    aside.truncate(max(width * 2 // 3, width - len(heading.title) - 3), overflow="ellipsis")
    title = Text(one_line(heading.title), "bold")
    title.truncate(max(width - aside.cell_len - 3, 1), overflow="ellipsis")
    rule = "─" * (width - title.cell_len - aside.cell_len - 1)
    return Text.assemble(title, " ", (rule, palette.faint), aside)


def _facts(rows: Sequence[tuple[str, Words]], width: int, palette: Palette) -> Iterator[Text]:
    names = [text_of(Phrase(name, "quiet"), palette) for name, _ in rows]
    name_width = max((name.cell_len for name in names), default=0) + 2
    for name, (_, value) in zip(names, rows, strict=True):
        name.align("left", name_width)
        yield from _hanging(name, text_of(value, palette), width)


def _callout(callout: Callout, width: int, palette: Palette) -> Iterator[Text]:
    title = Text.assemble((one_line(callout.title), f"bold {style_of(callout.tone, palette)}"))
    if callout.aside:
        title.append(f" ({one_line(callout.aside)})", palette.muted)
    yield from wrapped(title, width)
    for line in _facts(callout.facts, width - _INDENT, palette):
        yield Text.assemble(" " * _INDENT, line)
    for quoted in callout.quote.splitlines():
        yield from _hanging(Text("  │ ", palette.faint), text_of(quoted, palette, "quiet"), width)


def _hanging(lead: Text, text: Text, width: int) -> list[Text]:
    """A paragraph whose later lines start under its first word."""
    first, *later = wrapped(text, width - lead.cell_len)
    indent = " " * lead.cell_len
    return [Text.assemble(lead, first), *(Text.assemble(indent, line) for line in later)]


def _strip_end(line: Text) -> None:
    """Drops trailing spaces, unless they are a chart's or a cell's coloured background."""
    painted = [span.end for span in line.spans if " on " in f" {span.style}"]
    end = max([len(line.plain.rstrip()), *painted])
    if end < len(line):
        line.right_crop(len(line) - end)
