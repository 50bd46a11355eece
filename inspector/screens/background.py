"""Slow look-ups that must hold up neither the screen nor the exit."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from textual.widget import Widget

from specview.sessions.errors import SpecviewError

Result = TypeVar("Result")


def error_to_show(error: Exception) -> SpecviewError:
    """Returns the error itself if it is written for the user, and else one that reports a bug."""
    if isinstance(error, SpecviewError):
        return error
    return SpecviewError(f"specview failed: {error!r}.", "Please report it.")


def in_background(
    widget: Widget,
    work: Callable[[], Result],
    done: Callable[[Result], object],
    failed: Callable[[SpecviewError], object],
) -> None:
    """Runs `work` on a thread, and then `done` or `failed` on the screen's, if it is still there.

    `failed` must end the screen's wait and show the error. Textual's own thread workers would not
    do here: they are waited for at exit, so a silent network would delay it.
    """

    def run() -> None:
        try:
            report = partial(done, work())
        except Exception as error:
            report = partial(failed, error_to_show(error))
        with contextlib.suppress(RuntimeError):  # the event loop has just closed
            widget.call_later(report)

    threading.Thread(target=run, daemon=True).start()
