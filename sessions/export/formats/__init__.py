"""The export formats. To add one, put a module here that is named after its file ending.

It has `SUMMARY`, for the command's help, and `write(source)`, which yields the text in chunks.
One that draws tokens also has `LIMIT`, the most that it draws by default. One that writes
some answers' token ids, and no figures, has `PICKS_ANSWERS`.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from specview.sessions.export.source import ExportSource


class Format(NamedTuple):
    write: Callable[[ExportSource], Iterator[str]]
    summary: str
    limit: int | None  # None for a format that holds every round
    picks_answers: bool

    @property
    def is_for_people(self) -> bool:
        """Whether it is a page or a picture, which gets passed around, and not data."""
        return self.limit is not None


def _format(name: str) -> Format:
    module = importlib.import_module(f"{__name__}.{name}")
    limit = getattr(module, "LIMIT", None)
    return Format(module.write, module.SUMMARY, limit, hasattr(module, "PICKS_ANSWERS"))


FORMATS = {module.name: _format(module.name) for module in pkgutil.iter_modules(__path__)}
_OTHER_ENDINGS = {"htm": "html", "markdown": "md"}


def format_for(path: Path) -> Format | None:
    _, dot, ending = path.name.lower().removesuffix(".gz").rpartition(".")
    return FORMATS.get(_OTHER_ENDINGS.get(ending, ending)) if dot else None
