"""What the terminal can do, and leaving it cleanly."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from specview.sessions.report.drawing.palette import DARK, LIGHT, Palette


def is_interactive() -> bool:
    """Whether a full-screen app can run here."""
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return all(s and s.isatty() for s in streams) and os.environ.get("TERM") != "dumb"


def preferred_palette() -> Palette:
    """SPECVIEW_THEME decides, else the background that some terminals report in COLORFGBG."""
    wanted = os.environ.get("SPECVIEW_THEME", "").lower()
    if wanted in ("dark", "light"):
        return DARK if wanted == "dark" else LIGHT
    return LIGHT if os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15") else DARK


class _Forgiving(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextmanager
def forgiving_output() -> Iterator[None]:
    """A failed write to a closed terminal would end Textual's writer, and so block the app."""
    original = sys.__stderr__
    assert original
    raw = _Forgiving(original.fileno(), "w", closefd=False)
    with io.TextIOWrapper(io.BufferedWriter(raw), original.encoding, "replace") as stream:
        vars(sys)["__stderr__"] = stream  # where Textual paints
        try:
            yield
        finally:
            vars(sys)["__stderr__"] = original


@contextmanager
def termination_interrupts() -> Iterator[None]:
    """Makes `kill` and a closed terminal act as Ctrl-C does, so that clean-up runs."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
