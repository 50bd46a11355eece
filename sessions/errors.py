"""Failures that the user can act on."""

from dataclasses import dataclass

INTERRUPTED = 130  # the exit status after Ctrl-C


@dataclass(frozen=True)
class Problem:
    """Something that a check found wrong before a launch."""

    message: str
    next_step: str
    certain: bool = False  # a launch cannot work; otherwise a warning


class SpecviewError(Exception):
    """An error that the user sees as a cause and a next step, never as a traceback."""

    exit_status = 1

    def __init__(self, message: str, next_step: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.next_step = next_step
        self.detail = detail  # another program's own words, such as the end of vLLM's log


class UsageError(SpecviewError):
    """The command line is wrong."""

    exit_status = 2
