"""A Markdown summary, short enough to paste in an issue."""

import re
from collections.abc import Iterator, Sequence

from specview.sessions.drawing.stream import pieces_by_round, plain, plain_legend
from specview.sessions.export import tables
from specview.sessions.export.conclusion import conclusion_of
from specview.sessions.export.source import ExportSource
from specview.sessions.text import one_line

SUMMARY = "a summary to paste in an issue"
LIMIT = 300
_ROWS = 30
_POSITIONS = 16
_FINDINGS = 12
_MARKUP = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])")  # draft_model needs no escape
# GitHub would notify a user, link an issue, open a site or draw an emoji for these.
_LIVE = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|\w+:)|(?<=www)(?=\.)", re.I)
_PLAIN_CODE = re.compile(r"`([\w .,=/-]+)`")


def write(source: ExportSource) -> Iterator[str]:
    for section in (_heading, _result, _findings, _figures, _configuration, _tokens):
        for block in section(source):
            yield f"{block}\n\n"


def _heading(source: ExportSource) -> Iterator[str]:
    yield f"### specview: {_text(source.title)}"
    yield _text(tables.subtitle(source))


def _result(source: ExportSource) -> Iterator[str]:
    if conclusion := conclusion_of(source.session):
        for one in conclusion.recommendations:
            yield f"**{_text(one.headline)}** {_text(one.reason)}"
            if one.command:
                yield _fenced(one_line(one.command))
        yield from map(_text, conclusion.notes)


def _findings(source: ExportSource) -> Iterator[str]:
    lines = []
    for found in source.findings[:_FINDINGS]:
        where = "" if found.segment is None else f", segment {found.segment}"
        lines.append(
            f"- **{_prose(found.message)}** (`{found.code}`{where}) {_text(found.evidence)} "
            f"Next: {_prose(found.next_step)}"
        )
    if len(source.findings) > _FINDINGS:
        lines.append(f"- And {len(source.findings) - _FINDINGS} more findings.")
    lines += [f"- {level}: {_prose(words)}" for level, words in tables.notices(source)]
    yield "\n".join(lines) or "No findings."
    if error := tables.last_error(source.session):
        yield _fenced(error)


def _figures(source: ExportSource) -> Iterator[str]:
    session, segments = source.session, source.segments
    if (speedups := tables.speedups(session)).rows:
        yield "Measured speed-up against no drafter:"
        yield _table(speedups)
    if segments:
        yield _table(tables.figures(session, segments))
        yield _prose(tables.footnotes(session, segments))
    header, rows = tables.positions(session, segments)
    if rows:
        first = f", the first {_POSITIONS}" if len(header) > _POSITIONS + 1 else ""
        yield f"Acceptance by position{first}:"
        yield _table(tables.Table(header[: _POSITIONS + 1], [r[: _POSITIONS + 1] for r in rows]))


def _configuration(source: ExportSource) -> Iterator[str]:
    shared, differing = tables.configuration(source.session, source.segments)
    yield "<details><summary>Configuration</summary>"
    if differing.rows:
        yield _table(differing, " --- ")
    yield _fenced("\n".join(one_line(f"{name}: {value}", 1000) for name, value in shared.items()))
    yield "</details>"


def _tokens(source: ExportSource) -> Iterator[str]:
    if source.redacted or not source.excerpts:
        return
    blocks = [plain_legend()]
    for request, rounds in source.excerpts:
        answer = "".join(map(plain, pieces_by_round(source.session, rounds)))
        blocks.append(f"> {one_line(request.prompt.text, 400)}\n{answer}")
    yield "<details><summary>Tokens</summary>"
    yield _fenced("\n\n".join(blocks))
    if source.omission:
        yield source.omission
    yield "</details>"


def _table(table: tables.Table, alignment: str = " ---: ") -> str:
    def row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(_text(cell, 200) for cell in cells)} |"

    rule = "| --- |" + f"{alignment}|" * (len(table.header) - 1)
    lines = [row(table.header), rule, *map(row, table.rows[:_ROWS])]
    if len(table.rows) > _ROWS:
        lines.append(f"\nThe first {_ROWS} of {len(table.rows):,} rows.")
    return "\n".join(lines)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _text(text: str, limit: int = 1000) -> str:
    return _LIVE.sub("\u200b", _MARKUP.sub(r"\\\g<0>", one_line(text, limit)))


def _prose(text: str) -> str:
    """As `_text`, but a plain command in backticks stays code."""
    parts = _PLAIN_CODE.split(one_line(text, 1000))
    return "".join(f"`{part}`" if at % 2 else _text(part) for at, part in enumerate(parts))
