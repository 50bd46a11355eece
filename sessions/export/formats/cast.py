"""An asciicast (version 2): the answers one after another, each at its recorded pace."""

import json
from collections.abc import Iterable, Iterator

from rich.text import Text

from specview.sessions.export import contents
from specview.sessions.export.source import ExportSource
from specview.sessions.report.drawing.lines import CONSOLE
from specview.sessions.report.drawing.stream import legend, pieces_by_round, styled
from specview.sessions.report.terminal import document_lines
from specview.sessions.text.escapes import one_line

SUMMARY = "an asciicast, for asciinema"
LIMIT = 20_000
_COLUMNS, _ROWS = 100, 30
_PAUSE = 0.6
_LONGEST_WAIT = 2.0
_UNTIMED_ROUND = 0.05


def write(source: ExportSource) -> Iterator[str]:
    palette = source.palette
    # The format asks for eight colours with any theme. Ours are all written out in full.
    basics = [palette.faint, palette.red, palette.green, palette.yellow, palette.blue]
    basics += [palette.accent, palette.nth(2), palette.text]
    header = {
        "version": 2,
        "width": _COLUMNS,
        "height": _ROWS,
        "title": one_line(f"specview: {source.title}", 200),
        "env": {"TERM": "xterm-256color"},
        "theme": {"fg": palette.text, "bg": palette.background, "palette": ":".join(basics)},
    }
    yield json.dumps(header) + "\n"
    clock = 0.0
    for wait, text in _frames(source):
        clock += min(wait, _LONGEST_WAIT)
        yield json.dumps([round(clock, 6), "o", _ansi(text)]) + "\n"


def _frames(source: ExportSource) -> Iterator[tuple[float, Text]]:
    palette = source.palette
    yield 0, _lines(contents.heading_lines(source, _COLUMNS))
    if source.excerpts:
        yield 0, _lines([styled(legend(), palette), Text()])
    for request, rounds in source.excerpts:
        yield _PAUSE, _lines(contents.prompt_lines(source, request, _COLUMNS))
        for round_, pieces in zip(rounds, pieces_by_round(source.session, rounds), strict=True):
            wait = _UNTIMED_ROUND if round_.seconds is None else round_.seconds
            yield wait, styled(pieces, palette)
        yield 0, Text("\n\n")
    yield _PAUSE, _lines(document_lines(contents.answer_and_warnings(source), _COLUMNS, palette))


def _lines(lines: Iterable[Text]) -> Text:
    return Text("\n").join([*lines, Text()])


def _ansi(text: Text) -> str:
    runs = (style.render(run) if style else run for run, style, _ in text.render(CONSOLE))
    return "".join(runs).replace("\n", "\r\n")
