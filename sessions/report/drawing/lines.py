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
    """Puts two texts at the ends of one line, and cuts the left one if they do not fit."""
    line = left.copy()
    line.truncate(max(width - right.cell_len, 1), overflow="ellipsis", pad=True)
    return Text.assemble(line, right)


def prose(words: str, style: str, palette: Palette) -> Text:
    """Our own sentences, with what stands in backticks shown as a command."""
    text = Text()
    for index, part in enumerate(printable(words).split("`")):
        is_command = index % 2 == 1
        text.append(part, palette.accent if is_command else style)
    return text
