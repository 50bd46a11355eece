"""Finds the first cause of a failure in vLLM's log, behind any prefix."""

import re
import signal
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.log.causes import FAILURES, SLOW_PATHS
from specview.sessions.model import events as ev

NO_PROBE = "SPECVIEW_NO_PROBE"
LONGEST_LINE = 4000
# An error that the server outlives by this many ordinary lines did not stop it.
_LINES_OUTLIVED = 4

FAILED_START = (
    *("EngineCore failed to start", "Engine process failed to start", "WorkerProc failed to start"),
    *("Engine core initialization failed", "WorkerProc initialization failed"),
    *("Failed to load model", "exiting due to model loading error"),
)
DIED = (
    *("encountered a fatal error", "EngineDeadError", "WorkerProc hit an exception"),
    *("Engine background task failed", "Engine is already dead", "output_handler failed"),
)
_CRASHED = (
    *("died unexpectedly", "exited unexpectedly", "Scheduler hit an exception", "Watchdog caught"),
    *("Memory access fault by GPU", "HSA_STATUS_ERROR", "HIP error", "ROCm error", "CUDA error"),
    *("Fatal Python error", "Segmentation fault", "Segfault encountered", "terminate called after"),
    *("GGML_ASSERT", "(core dumped)", "Killed", "HW Exception by GPU"),
    *("with code 134", "with code 137", "with code 139", "code=killed, status=9", "code=dumped"),
)
EXCEPTION = re.compile(
    r"(?<![\w.'\"`(])(?:[\w.]{1,100}Error|[\w.]{0,100}Exception)(?::|\s*$)"
    r"|(?:(?<=\w): |fatal )error: "
)
_HARMLESS = re.compile(r"(?<![=\w])(?:INFO|WARNING|DEBUG)\b(?!.*\bERROR\b)")
_PREFIX = re.compile(
    r"(?:.{0,200}?(?:\.py:\d+\] ?|pid=\d+[^)]{0,40}\) |\[rank\d+\]: ?|(?:it/s|s/it)\]))*+"
    r"(?:[\w.-]{1,80} +\| )?"
)
_FRAME = re.compile(r'File "[^"]*", line \d+')
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct cause")
# These only say that something failed elsewhere.
_CONSEQUENCE = re.compile(
    r"Engine core initialization failed|WorkerProc init|EngineDeadError|Engine process failed"
    r"|Connection (?:reset|closed) by peer|BrokenPipeError|CancelledError|RuntimeError: cancelled"
    r"|Executor failed"
)


class Diagnosis(NamedTuple):
    cause: str  # empty, with the fix, where it is not a known one
    fix: str
    evidence: str
    innermost_frame: str = ""


def explain(log: Iterable[str], status: int | None, fallback: str) -> SpecviewError:
    """For a launch of our own. `fallback` is the message where the cause is not a known one."""
    everything = list(log)
    # Before its arguments, vLLM prints tracebacks of optional imports that it does not need.
    parsed = [at for at, line in enumerate(everything) if "non-default args:" in line]
    everything = everything[parsed[0] + 1 :] if parsed else everything
    found = diagnose(everything) or diagnose(one for one in everything if "INFO" not in one)
    if found and found.cause:
        return SpecviewError(found.cause, found.fix, found.evidence)
    last = "\n".join(map(unprefixed, everything[-8:]))
    if status == 128 + signal.SIGKILL:
        fix = "If you did not kill it, the machine ran out of memory: see `dmesg`."
        return SpecviewError(f"{fallback} It was killed.", fix, last)
    if not found:
        return SpecviewError(fallback, "Read its last words, and try `specview doctor`.", last)
    fix = "Read its own error. If it works without a drafter, report that error to vLLM."
    if "specview_probe" in found.innermost_frame:
        fix = f"The error arose in the probe. Set {NO_PROBE}=1 to run without it, and report this."
    return SpecviewError(fallback, fix, found.evidence)


def diagnose(log: Iterable[str]) -> Diagnosis | None:
    """Of the first error that the server did not outlive. None where there is no error."""
    lines = _first_incident([unprefixed(line[:LONGEST_LINE]) for line in _last_trouble(log)])
    whole, said = "\n".join(lines), list(_without_source(lines))
    # A wrapper can quote its cause, so it counts, but last.
    likeliest = sorted(said, key=lambda at: (bool(_CONSEQUENCE.search(lines[at])), -at))
    for cause in FAILURES:
        if re.search(cause.within, whole):
            for at in likeliest:
                if found := re.search(cause.sign, lines[at]):
                    fix = cause.fix.format(*found.groups())
                    return Diagnosis(cause.message, fix, _excerpt(lines, at))
    errors = [at for at in said if _is_error(lines[at])]
    errors = errors or [at for at in said if is_fatal(lines[at])][:1]
    if not errors:
        return None
    frames = [line for line in lines[: errors[0]] if _FRAME.search(line)]
    evidence = "\n".join(dict.fromkeys(_excerpt(lines, at) for at in (errors[0], errors[-1])))
    return Diagnosis("", "", evidence, frames[-1] if frames else "")


def slow_path(line: str, t: float) -> ev.Notice | None:
    if "WARNING" in line:
        for cause in SLOW_PATHS:
            if re.search(cause.sign, line[:LONGEST_LINE]):
                said = unprefixed(line).strip()[:600]
                return ev.Notice(t, "info", cause.message, cause.fix, said, code="slow_path")
    return None


def is_fatal(text: str) -> bool:
    return any(sign in text for sign in (*FAILED_START, *DIED, *_CRASHED))


def unprefixed(line: str) -> str:
    return _PREFIX.sub("", line, count=1)


def _last_trouble(log: Iterable[str]) -> list[str]:
    """Without the ordinary lines, and without the errors that the server outlived."""
    lines: list[str] = []
    fatal, since = False, 0
    for line in log:
        if _HARMLESS.search(line):
            since += "INFO" in line and "hut" not in line  # not of a shutdown
            if since == _LINES_OUTLIVED and not fatal:
                lines.clear()
        else:
            lines.append(line)
            since = 0 if "rror" in line or "Traceback" in line else since
            fatal = fatal or is_fatal(line)
    return lines


def _first_incident(lines: list[str]) -> list[str]:
    """Up to the first traceback that follows an error and is not chained to it."""
    start, raised = 0, False
    for at, line in enumerate(lines):
        if "Traceback (most recent" in line and raised:
            earlier = "\n".join(lines[start:at])
            if not re.search(r"ImportError|ModuleNotFoundError", earlier) or is_fatal(earlier):
                return lines[start:at]
            start, raised = at, False  # of something optional, since more followed
        raised = not _CHAINED.search(line) and (raised or _is_error(line))
    return lines[start:]


def _is_error(line: str) -> bool:
    return bool(EXCEPTION.search(line)) and not _CONSEQUENCE.search(line)


def _without_source(lines: list[str]) -> Iterator[int]:
    """A traceback quotes code, which can hold the words of an error that was never raised."""
    column = None  # of the frame above, under which its code is indented
    for at, line in enumerate(lines):
        if frame := _FRAME.search(line):
            column = frame.start()
        elif column is None or line[max(column - 2, 0) : column + 2].strip():
            column = None
            if not line.lstrip().startswith("raise "):
                yield at


def _excerpt(lines: list[str], at: int) -> str:
    """The line, and the indented ones that go on from it."""
    raised = EXCEPTION.search(lines[at])
    column = raised.start() if raised and "error: " not in raised[0] else 0
    taken = [lines[at][column:].strip()]
    names_field = "validation error" in taken[0]  # pydantic may, on the next line
    for offset, line in enumerate(lines[at + 1 : at + 4]):
        goes_on = line.startswith("  ", column) or (names_field and offset == 0)
        if not goes_on or _FRAME.search(line):
            break
        taken.append(line[column:].strip())
    return "\n".join(line[:600] for line in taken if line)
