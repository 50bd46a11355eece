"""Draws a Document as Markdown. No text in it becomes markup, a link or a mention."""

import re
from collections.abc import Iterator, Sequence

from specview.sessions.report.document import (
    Block,
    Callout,
    Cell,
    Document,
    FactList,
    Heading,
    Headline,
    Sentence,
    ShareBar,
    ShareShade,
    ShellCommand,
    Table,
    TableRow,
    Words,
    phrases_of,
)
from specview.sessions.report.drawing.palette import DARK
from specview.sessions.report.terminal import document_lines
from specview.sessions.text.escapes import one_line, printable
from specview.sessions.text.figures import percent

_ROWS = 40
_CHART_WIDTH = 84
_LONGEST_TEXT = 1000
_MARKUP = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])")  # draft_model needs no escape
# GitHub would notify a user, link an issue, open a site or draw an emoji for these. A zero-width
# space at the matched place prevents that.
_AUTOLINK = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|\w+:)|(?<=www)(?=\.)", re.I)
# At the start of a paragraph, these would make it a heading, a list or a rule.
_BLOCK_MARK = re.compile(r"^(?=[#+=-])|^(\d+)(?=[.)](?: |$))")
_PLAIN_CODE = re.compile(r"`([\w .,=/-]+)`")


def paragraphs(document: Document) -> Iterator[str]:
    for section in document.sections():
        first, *others = section.blocks
        if isinstance(first, Heading) and first.folded:
            yield from folded(first.title, [part for block in others for part in _block(block)])
        else:
            yield from (part for block in section.blocks for part in _block(block))


def folded(title: str, parts: Sequence[str]) -> list[str]:
    return [f"<details><summary>{escaped(title)}</summary>", *parts, "</details>"]


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def escaped(text: str) -> str:
    return _AUTOLINK.sub("\u200b", _MARKUP.sub(r"\\\g<0>", one_line(text, _LONGEST_TEXT)))


def _block(block: Block) -> Iterator[str]:
    match block:
        case Heading():
            aside = f" ({escaped(block.aside)})" if block.aside else ""
            yield f"#### {escaped(block.title)}{aside}"
        case Headline():
            yield f"**{_prose(block.answer).strip()}** {_prose(block.reason)}".rstrip()
        case Sentence():
            sentence = _paragraph(_prose(block.words))
            yield f"- {sentence}" if block.bullet else sentence
        case FactList():
            yield _facts(block.rows)
        case Callout():
            aside = f" ({escaped(block.aside)})" if block.aside else ""
            yield f"**{_prose(block.title).strip()}**{aside}"
            if block.facts:
                yield _facts(block.facts)
            if block.quote:
                yield fenced(printable(block.quote))
        case ShellCommand():
            yield fenced(one_line(block.text))
        case Table():
            yield _table(block)
            yield from (_paragraph(_prose(sentence)) for sentence in block.key)
        case _:  # Markdown has no charts, so it gets the terminal's
            lines = document_lines(Document([block]), _CHART_WIDTH, DARK)
            yield fenced("\n".join(line.plain.rstrip() for line in lines))


def _facts(rows: Sequence[tuple[str, Words]]) -> str:
    lines = []
    for name, value in rows:
        fact = f"{escaped(name)}: {_prose(value)}" if name else _prose(value)
        lines.append(f"- {_paragraph(fact)}")
    return "\n".join(lines)


def _table(table: Table) -> str:
    titles = [escaped(f"{column.group} {column.title}".strip()) for column in table.columns]
    rules = ["---" if column.align == "<" else "---:" for column in table.columns]
    rows = [titles, rules, *(_cells(row, len(titles)) for row in table.rows[:_ROWS])]
    lines = [f"| {' | '.join(cells)} |" for cells in rows]
    if len(table.rows) > _ROWS:
        lines.append(f"\nThe first {_ROWS} of {len(table.rows):,} rows.")
    return "\n".join(lines)


def _cells(row: TableRow, count: int) -> list[str]:
    cells = [_cell(cell).strip() for cell in row.cells]
    if row.note:
        cells.append(_prose(row.note).strip())
    if row.strong or not row.cells:
        cells = [f"**{cell}**" if cell else "" for cell in cells]
    return cells + [""] * (count - len(cells))


def _cell(cell: Cell) -> str:
    if isinstance(cell, ShareBar):
        return "▇" * round(min(cell.share or 0, 1) * cell.width)
    if isinstance(cell, ShareShade):
        return percent(cell.share)
    return escaped("".join(phrase.text for phrase in phrases_of(cell)))


def _paragraph(text: str) -> str:
    return _BLOCK_MARK.sub(r"\1\\", text.strip())


def _prose(words: Words) -> str:
    """As `escaped`, but a plain command in backticks stays code."""
    text = one_line("".join(phrase.text for phrase in phrases_of(words)), _LONGEST_TEXT)
    parts = _PLAIN_CODE.split(text)
    return "".join(f"`{part}`" if at % 2 else escaped(part) for at, part in enumerate(parts))
