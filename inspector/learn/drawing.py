"""Small pieces that the chapters' pictures share."""

import re
from collections.abc import Sequence

from rich.cells import set_cell_size
from rich.style import Style
from rich.text import Text

from specview.sessions.model.events import Round
from specview.sessions.text.escapes import one_line


def word(token: str) -> str:
    """Returns a token to show on its own, without the leading space that would look like a slip."""
    return one_line(token.strip(" ")) or "␣"


def is_whole_word(token: str) -> bool:
    """Returns whether the token is a whole word, and short enough for a box."""
    return bool(re.fullmatch(r" [A-Za-z]{1,9}", token))


def text_before(rounds: Sequence[Round], index: int, width: int) -> str:
    """The end of the answer as it stood before that round."""
    text = one_line("".join(round_.kept_text for round_ in rounds[:index]))
    if len(text) <= width:
        return text
    _, _, whole_words = text[-width + 1 :].partition(" ")
    return f"…{whole_words}"


def centred(text: str, width: int, style: Style | str = "") -> Text:
    """Centres the text with unstyled spaces, so that an underline or a strike stays on the word."""
    cell = Text.assemble((text, style))
    cell.truncate(width, overflow="ellipsis")
    cell.align("center", width)
    return cell


def label(text: str, width: int, style: Style | str = "") -> Text:
    return Text.assemble((set_cell_size(text, width), style))


def boxed(inside: Text, colour: str) -> list[Text]:
    rule = "─" * inside.cell_len
    return [
        Text.assemble((f"╭{rule}╮", colour)),
        Text.assemble(("│", colour), inside, ("│", colour)),
        Text.assemble((f"╰{rule}╯", colour)),
    ]


def beside(*blocks: Sequence[Text]) -> list[Text]:
    """Joins blocks from left to right. They must be rectangles of equal height."""
    return [Text.assemble(*pieces) for pieces in zip(*blocks, strict=True)]


def spaced(rows: Sequence[Text], room: int) -> list[Text]:
    """Puts a blank line between the rows, if there is room for it."""
    if 2 * len(rows) - 1 > room:
        return list(rows)
    lines = []
    for row in rows:
        lines += [row, Text()]
    return lines[:-1]
