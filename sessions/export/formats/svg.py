"""One SVG picture: the tokens, and the answer with its chart."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.text import Text

from specview.sessions.export import charts, contents
from specview.sessions.export.source import ExportSource
from specview.sessions.report.document import Document, PositionChart
from specview.sessions.report.drawing.lines import CONSOLE, wrapped
from specview.sessions.report.drawing.palette import Palette
from specview.sessions.report.drawing.stream import legend, styled, styled_answer
from specview.sessions.report.drawing.terminal_svg import CELL, FONT, ROW, row_svg, xml_text
from specview.sessions.report.terminal import document_lines
from specview.sessions.text.escapes import one_line

SUMMARY = "a picture for a slide or a post"
LIMIT = 600
_COLUMNS = 104
_MARGIN = 28
_WIDTH = round(_COLUMNS * CELL)
_LEADING = ROW + 3
_KEYS_A_ROW = 3


class _Sheet:
    """Stacks things from the top down."""

    def __init__(self, palette: Palette) -> None:
        self.palette = palette
        self.parts: list[str] = []
        self.height = 0.0

    def place(self, drawing: str, x: float = 0) -> None:
        self.parts.append(f'<g transform="translate({x:g} {self.height:g})">{drawing}</g>\n')

    def place_text(self, line: Text, x: float = 0) -> None:
        paper, ink = row_svg(line.render(CONSOLE), self.palette)
        self.place("".join(paper + ink), x)

    def add_lines(self, lines: Iterable[Text]) -> None:
        for line in lines:
            self.place_text(line)
            self.height += _LEADING

    def add_rule(self) -> None:
        self.place(f'<path d="M0 10H{_WIDTH}" stroke="{self.palette.faint}"/>')
        self.height += 22


def write(source: ExportSource) -> Iterator[str]:
    palette = source.palette
    sheet = _Sheet(palette)
    sheet.add_lines(contents.heading_lines(source, _COLUMNS))
    sheet.add_rule()
    for request, rounds in source.excerpts:
        sheet.add_lines(contents.prompt_lines(source, request, _COLUMNS))
        answer = styled_answer(source.session, rounds, palette)
        sheet.add_lines([*wrapped(answer, _COLUMNS), Text()])
    if source.excerpts:
        sheet.add_lines([styled(legend(), palette)])
        sheet.add_rule()
    _add_document(sheet, contents.answer_and_warnings(source))
    width, height = _WIDTH + 2 * _MARGIN, round(sheet.height) + 2 * _MARGIN
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" {FONT}>\n'
        f"<title>{xml_text(source.title)}</title>\n"
        f'<rect width="{width}" height="{height}" rx="10" fill="{palette.background}"/>\n'
        f'<g transform="translate({_MARGIN} {_MARGIN})">\n'
    )
    yield from sheet.parts
    yield "</g></svg>\n"


def _add_document(sheet: _Sheet, document: Document) -> None:
    """As in a terminal, but acceptance by position gets a real chart."""
    for is_chart, run in groupby(document.blocks, lambda block: isinstance(block, PositionChart)):
        blocks = list(run)
        if not is_chart:
            for line in document_lines(Document(blocks), _COLUMNS, sheet.palette):
                sheet.add_lines(wrapped(line, _COLUMNS))  # a command would run off the picture
        for block in blocks:
            if isinstance(block, PositionChart):
                _add_positions(sheet, block)


def _add_positions(sheet: _Sheet, chart: PositionChart) -> None:
    sheet.height += _LEADING
    box = f'width="{_WIDTH - charts.MARGIN}" height="{charts.HEIGHT}" overflow="visible"'
    sheet.place(f"<svg {box}>{charts.position_svg(chart, sheet.palette)}</svg>", charts.MARGIN)
    sheet.height += charts.HEIGHT + 10
    if len(chart.curves) == 1:
        return
    for index, name in enumerate(chart.curves):
        x = index % _KEYS_A_ROW * _WIDTH / _KEYS_A_ROW
        sheet.place(f'<g transform="translate(0 3)">{charts.key_of(index, sheet.palette)}</g>', x)
        sheet.place_text(Text(one_line(name, 29)), x + 36)
        if index % _KEYS_A_ROW == _KEYS_A_ROW - 1 or index == len(chart.curves) - 1:
            sheet.height += _LEADING
    sheet.height += 10
