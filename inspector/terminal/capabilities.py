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
    return (
        all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"
    )


def preferred_palette() -> Palette:
    """SPECVIEW_THEME decides, else the background that some terminals report in COLORFGBG."""
    wanted = os.environ.get("SPECVIEW_THEME", "").lower()
    if wanted == "dark":
        return DARK
    background = os.environ.get("COLORFGBG", "").rpartition(";")[2]
    if wanted == "light" or background in ("7", "15"):  # ANSI's two whites
        return LIGHT
    return DARK


class _ForgivingFile(io.FileIO):
    """A file that ignores failed writes."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Ignores failed writes to a closed terminal, which would end Textual's writer and hang it."""
    original = sys.__stderr__
    assert original
    raw = _ForgivingFile(original.fileno(), "w", closefd=False)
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
