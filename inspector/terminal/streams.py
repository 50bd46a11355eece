"""Results go to standard output, and warnings to standard error."""

from __future__ import annotations

import json
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from specview.inspector.terminal.capabilities import preferred_palette
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs import load_file
from specview.sessions.model.events import Notice
from specview.sessions.model.session import Session
from specview.sessions.store.examples import recording_named
from specview.sessions.text.escapes import printable

# Documents are slow to import, and a command that opens the app prints one only at its end.
if TYPE_CHECKING:
    from specview.sessions.report.document import Document

_STANDARD_INPUT = Path("/dev/stdin")
_NARROWEST, _WIDEST = 40, 100
_LINES_SPARED = 2  # for the shell's prompt


def stdout() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def print_document(document: Document, console: Console | None = None) -> None:
    console = console or stdout()
    for line in _lines_of(document, console):
        console.print(line, soft_wrap=True)


def print_result(document: Document, console: Console | None = None) -> None:
    """Prints a report whose first section is the answer.

    In a terminal, sections that would scroll the answer out of view are printed above it.
    """
    console = console or stdout()
    if not console.is_terminal:
        print_document(document, console)
        return
    above: list[Document] = []
    in_view: list[Document] = []
    free_lines = console.height - _LINES_SPARED
    for section in document.sections():
        lines = _lines_of(section, console)
        height = 1 + sum(math.ceil(line.cell_len / console.width) or 1 for line in lines)
        if in_view and height > free_lines:
            above.insert(0, section)
        else:
            in_view.append(section)
            free_lines -= height
    blocks = [block for section in (*above, *in_view) for block in section.blocks]
    print_document(replace(document, blocks=blocks), console)


def _lines_of(document: Document, console: Console) -> list[Text]:
    from specview.sessions.report.terminal import document_lines

    return document_lines(document, page_width(console), preferred_palette())


def page_width(console: Console) -> int:
    return min(max(console.width, _NARROWEST), _WIDEST)


def print_json(data: object) -> None:
    """Prints JSON in ASCII, so that no character in it can act on a terminal."""
    print(json.dumps(data))


def say(text: str) -> None:
    """Prints a line on standard error, without control characters."""
    print(printable(text), file=sys.stderr, flush=True)


def tell(notice: Notice | SpecviewError) -> None:
    """Prints a notice or an error. Its detail comes first, so the cause and fix stay in view."""
    level = "warning: " if isinstance(notice, Notice) and notice.level == "warning" else ""
    parts = (notice.detail.rstrip(), f"specview: {level}{notice.message}", notice.next_step)
    say("\n".join(filter(None, parts)))


def warn(*messages: str) -> None:
    for message in messages:
        tell(Notice(0, "warning", message))


def load_with_warnings(path: Path, encoding: str | None = None) -> Session:
    loaded = load_file(_STANDARD_INPUT if path == Path("-") else recording_named(path), encoding)
    warn(*loaded.warnings)
    return loaded.session
