"""One SVG picture: the tokens, the charts and the figures."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from specview.sessions.drawing.lines import CONSOLE, wrapped
from specview.sessions.drawing.palette import Palette
from specview.sessions.drawing.stream import legend, styled, styled_answer
from specview.sessions.drawing.terminal_svg import CELL, FONT, ROW, row_svg, xml_text
from specview.sessions.export import charts, tables
from specview.sessions.export.source import ExportSource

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

    def place(self, drawing: str, x: float = 0, scale: float = 1) -> None:
        transform = f"translate({x:g} {self.height:g})" + f" scale({scale:g})" * (scale != 1)
        self.parts.append(f'<g transform="{transform}">{drawing}</g>\n')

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
    sheet.add_lines(tables.heading(source, _COLUMNS))
    sheet.add_rule()
    for request, rounds in source.excerpts:
        sheet.add_lines(tables.prompt(source, request, _COLUMNS))
        answer = styled_answer(source.session, rounds, palette)
        sheet.add_lines([*wrapped(answer, _COLUMNS), Text()])
    if source.excerpts:
        sheet.add_lines([styled(legend(), palette)])
        sheet.add_rule()
    _add_charts(sheet, source)
    sheet.add_lines(tables.closing(source, _COLUMNS))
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


def _add_charts(sheet: _Sheet, source: ExportSource) -> None:
    segments = charts.charted_segments(source.session)
    drawn = charts.charts_of(source.session, segments, sheet.palette)[:2]
    if not drawn:
        return
    half = _WIDTH / 2
    for at, chart in enumerate(drawn):
        sheet.place_text(Text.assemble((chart.title, "bold")), at * half)
    sheet.height += _LEADING + 4
    for at, chart in enumerate(drawn):
        sheet.place(chart.drawing, at * half, 1.22)
    sheet.height += charts.HEIGHT * 1.22 + 10
    for index, segment in enumerate(segments):
        x = index % _KEYS_A_ROW * _WIDTH / _KEYS_A_ROW
        sheet.place(f'<g transform="translate(0 3)">{charts.key_of(index, sheet.palette)}</g>', x)
        sheet.place_text(Text(tables.name_of(segment)[:29]), x + 36)
        if index % _KEYS_A_ROW == _KEYS_A_ROW - 1 or segment is segments[-1]:
            sheet.height += _LEADING
    sheet.add_rule()
