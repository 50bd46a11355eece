"""Failures that the user can act on."""

from dataclasses import dataclass

INTERRUPTED = 130  # the exit status after Ctrl-C


@dataclass(frozen=True)
class Problem:
    message: str
    next_step: str
    certain: bool = False  # a launch cannot work; otherwise a warning


class SpecviewError(Exception):
    """Shown as its cause and next step, never as a traceback."""

    exit_status = 1

    def __init__(self, message: str, next_step: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.next_step = next_step
        self.detail = detail  # another program's own words, such as the end of vLLM's log


class UsageError(SpecviewError):
    """The command line is wrong."""

    exit_status = 2
