"""Small pieces that the chapters' pictures share."""

import re
from collections.abc import Sequence

from rich.cells import set_cell_size
from rich.style import Style
from rich.text import Text

from specview.sessions.model.events import Round
from specview.sessions.text.escapes import one_line


def word(token: str) -> str:
    """A token on its own, where its leading space would only look like a slip."""
    return one_line(token.strip(" ")) or "␣"


def is_whole_word(token: str) -> bool:
    """And short enough for a box."""
    return bool(re.fullmatch(r" [A-Za-z]{1,9}", token))


def text_before(rounds: Sequence[Round], index: int, width: int) -> str:
    """The end of the answer as it stood before that round."""
    text = one_line("".join(round_.kept_text for round_ in rounds[:index]))
    return text if len(text) <= width else "…" + text[-width + 1 :].partition(" ")[2]


def centred(text: str, width: int, style: Style | str = "") -> Text:
    """Padded with plain spaces, so that an underline or a strike stays on the word."""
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
    """Blocks of equal height, each with lines of equal width, from left to right."""
    return [Text.assemble(*pieces) for pieces in zip(*blocks, strict=True)]


def spaced(rows: Sequence[Text], room: int) -> list[Text]:
    """With a blank line between rows where there is room for it."""
    if 2 * len(rows) - 1 > room:
        return list(rows)
    return [line for row in rows for line in (row, Text())][:-1]
