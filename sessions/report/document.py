"""A result as blocks, which the terminal, the screens, Markdown and HTML all draw.

A block says what to show, and not how: it has a tone, and no colour or width. Every string is
plain text, whatever it holds. The one exception is that `backticks` in a sentence mark code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from specview.sessions.acceptance.intervals import Estimate

Tone = Literal["plain", "strong", "quiet", "good", "caution", "bad"]


class Phrase(NamedTuple):
    """Some words in a tone of their own."""

    text: str
    tone: Tone = "plain"


Words = str | Phrase | list[str | Phrase]


@dataclass(frozen=True)
class Heading:
    """Starts a section. A page or an issue shows a `folded` section only on request."""

    title: str
    aside: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Headline:
    """The answer to the reader's question, and the reason for it."""

    answer: str
    reason: str = ""
    tone: Tone = "strong"


@dataclass(frozen=True)
class Sentence:
    words: Words
    tone: Tone = "plain"
    bullet: bool = False


@dataclass(frozen=True)
class FactList:
    """Named values, one to a line."""

    rows: Sequence[tuple[str, Words]]


@dataclass(frozen=True)
class Callout:
    """A finding or a problem. `quote` has another program's own words, line for line."""

    title: str
    tone: Tone = "caution"
    aside: str = ""
    facts: Sequence[tuple[str, Words]] = ()
    quote: str = ""


@dataclass(frozen=True)
class ShellCommand:
    """A command, drawn as one unbroken line, so that it can be pasted."""

    text: str


@dataclass(frozen=True)
class ShareBar:
    """A table cell that draws a share from 0 to 1 as a bar. None leaves its track empty."""

    share: float | None
    tone: Tone = "good"
    width: int = 10  # in characters


@dataclass(frozen=True)
class ShareShade:
    """A table cell that gives a share as a percentage, shaded more for a larger share."""

    share: float


Cell = Words | ShareBar | ShareShade


class TableColumn(NamedTuple):
    title: str
    align: Literal["<", ">"] = ">"
    group: str = ""  # a title above neighbouring columns, which then stay together
    optional: bool = False  # a narrow terminal leaves it out, the last such column first
    clip: bool = False  # a narrow terminal cuts its words short, where it would wrap them


@dataclass(frozen=True)
class TableRow:
    """A `note` takes the place of the cells that the row lacks. With no cells it is a subtitle."""

    cells: Sequence[Cell] = ()
    note: Words = ""
    strong: bool = False


@dataclass(frozen=True)
class Table:
    """The first column names the rows. `key` explains the marks and the columns."""

    columns: Sequence[TableColumn]
    rows: Sequence[TableRow]
    key: Sequence[str] = ()

    @classmethod
    def of(cls, titles: Sequence[str], rows: Sequence[Sequence[Cell]], align: str) -> "Table":
        """A plain table. `align` has < or > for each column."""
        columns = []
        for title, side in zip(titles, align, strict=True):
            columns.append(TableColumn(title, "<" if side == "<" else ">"))
        return cls(columns, [TableRow(cells) for cells in rows])


@dataclass(frozen=True)
class PositionChart:
    """Acceptance at each draft position with its 95% interval, for each named setting."""

    curves: dict[str, Sequence[Estimate | None]]


class ChartBar(NamedTuple):
    """A bar of a BarChart. With no `value` it shows only its `note`."""

    label: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    note: str = ""  # follows the bar, and gives its value in words
    tone: Tone = "quiet"
    strong: bool = False


@dataclass(frozen=True)
class BarChart:
    """Horizontal bars from zero. `rule` is a value to mark across them, such as 1.00×."""

    bars: Sequence[ChartBar]
    rule: float | None = None
    caption: str = ""


Stroke = Sequence[tuple[float, float]]  # the points of an unbroken part of a line


@dataclass(frozen=True)
class LineChart:
    """Each named line has one or more strokes. `rule` is a named level to draw across it."""

    lines: dict[str, Sequence[Stroke]]
    x_ticks: Sequence[tuple[float, str]]
    y_label: Callable[[float], str]
    y_range: tuple[float, float] | None = None
    rule: tuple[str, float] | None = None


Chart = PositionChart | BarChart | LineChart
Block = Heading | Headline | Sentence | FactList | Callout | ShellCommand | Table | Chart


@dataclass(frozen=True)
class Document:
    blocks: Sequence[Block]

    def sections(self) -> list["Document"]:
        """The document, cut before each heading."""
        sections: list[list[Block]] = []
        for block in self.blocks:
            if isinstance(block, Heading) or not sections:
                sections.append([])
            sections[-1].append(block)
        return [Document(blocks) for blocks in sections]


def phrases_of(words: Words, tone: Tone = "plain") -> list[Phrase]:
    """The words as a list of phrases. Those that have no tone of their own get `tone`."""
    parts = words if isinstance(words, list) else [words]
    phrases = []
    for part in parts:
        phrases.append(part if isinstance(part, Phrase) else Phrase(part, tone))
    return phrases


def section(title: str, blocks: Sequence[Block], aside: str = "") -> list[Block]:
    """The blocks under a heading, or nothing if there are none."""
    return [Heading(title, aside), *blocks] if blocks else []
