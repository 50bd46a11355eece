"""Fits styled text to a width, with no terminal at hand."""

import io

from rich.console import Console
from rich.text import Text

from specview.sessions.report.drawing.palette import Palette
from specview.sessions.text.escapes import printable

CONSOLE = Console(file=io.StringIO(), color_system="truecolor")


def wrapped(text: Text, width: int) -> list[Text]:
    return list(text.wrap(CONSOLE, max(width, 2)))


def apart(left: Text, right: Text, width: int) -> Text:
    """At the two ends of one line. The left gives way."""
    line = left.copy()
    line.truncate(max(width - right.cell_len, 1), overflow="ellipsis", pad=True)
    return Text.assemble(line, right)


def prose(words: str, style: str, palette: Palette) -> Text:
    """Our own sentences, with what stands in backticks shown as a command."""
    parts = printable(words).split("`")
    return Text.assemble(
        *((part, palette.accent if at % 2 else style) for at, part in enumerate(parts))
    )
