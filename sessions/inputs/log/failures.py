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
_LONGEST_QUOTE = 600  # characters of a line that is shown as evidence
# An error did not stop the server if this many ordinary lines follow it.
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
    """What a log shows of a failure."""

    cause: str  # empty, with the fix, where it is not a known one
    fix: str
    evidence: str
    innermost_frame: str = ""


def explain(log: Iterable[str], status: int | None, fallback: str) -> SpecviewError:
    """The error for a failed launch of ours. `fallback` is its message if the cause is unknown."""
    lines = list(log)
    # Before its arguments, vLLM prints tracebacks of optional imports that it does not need.
    for index, line in enumerate(lines):
        if "non-default args:" in line:
            lines = lines[index + 1 :]
            break
    diagnosis = diagnose(lines) or diagnose(line for line in lines if "INFO" not in line)
    if diagnosis and diagnosis.cause:
        return SpecviewError(diagnosis.cause, diagnosis.fix, diagnosis.evidence)
    last = "\n".join(map(unprefixed, lines[-8:]))
    if status == 128 + signal.SIGKILL:
        fix = "If you did not kill it, the machine ran out of memory: see `dmesg`."
        return SpecviewError(f"{fallback} It was killed.", fix, last)
    if not diagnosis:
        return SpecviewError(fallback, "Read its last words, and try `specview doctor`.", last)
    fix = "Read its own error. If it works without a drafter, report that error to vLLM."
    if "specview_probe" in diagnosis.innermost_frame:
        fix = f"The error arose in the probe. Set {NO_PROBE}=1 to run without it, and report this."
    return SpecviewError(fallback, fix, diagnosis.evidence)


def diagnose(log: Iterable[str]) -> Diagnosis | None:
    """Diagnoses the first error that stopped the server. None if there is no such error."""
    lines = _first_incident([unprefixed(line[:LONGEST_LINE]) for line in _last_trouble(log)])
    text = "\n".join(lines)
    messages = list(_message_indices(lines))
    # Later lines come first. A follow-on error can quote its cause, so it counts, but last.
    likeliest = sorted(messages, key=lambda at: (bool(_CONSEQUENCE.search(lines[at])), -at))
    for cause in FAILURES:
        if re.search(cause.within, text):
            for at in likeliest:
                if match := re.search(cause.sign, lines[at]):
                    fix = cause.fix.format(*match.groups())
                    return Diagnosis(cause.message, fix, _excerpt(lines, at))
    errors = [at for at in messages if _is_error(lines[at])]
    if not errors:
        errors = [at for at in messages if is_fatal(lines[at])][:1]
    if not errors:
        return None
    frames = [line for line in lines[: errors[0]] if _FRAME.search(line)]
    evidence = "\n".join(dict.fromkeys(_excerpt(lines, at) for at in (errors[0], errors[-1])))
    return Diagnosis("", "", evidence, frames[-1] if frames else "")


def slow_path(line: str, t: float) -> ev.Notice | None:
    """A notice, if the line is a warning that vLLM fell back to something slow."""
    if "WARNING" in line:
        for cause in SLOW_PATHS:
            if re.search(cause.sign, line[:LONGEST_LINE]):
                warning = unprefixed(line).strip()[:_LONGEST_QUOTE]
                return ev.Notice(t, "info", cause.message, cause.fix, warning, code="slow_path")
    return None


def is_fatal(text: str) -> bool:
    return any(sign in text for sign in (*FAILED_START, *DIED, *_CRASHED))


def mentions_error(line: str) -> bool:
    """Whether the line names an error. The log level ERROR alone does not count."""
    return "Error" in line or "error" in line


def mentions_shutdown(line: str) -> bool:
    return "Shut" in line or "shut" in line


def unprefixed(line: str) -> str:
    """The line without the logger's, the process's or the container's prefix."""
    return _PREFIX.sub("", line, count=1)


def _last_trouble(log: Iterable[str]) -> list[str]:
    """The log without its ordinary lines, and without the errors that the server outlived."""
    lines: list[str] = []
    fatal = False
    ordinary_since_error = 0
    for line in log:
        if _HARMLESS.search(line):
            if "INFO" in line and not mentions_shutdown(line):
                ordinary_since_error += 1
            if ordinary_since_error == _LINES_OUTLIVED and not fatal:
                lines.clear()
        else:
            lines.append(line)
            if mentions_error(line) or "Traceback" in line:
                ordinary_since_error = 0
            fatal = fatal or is_fatal(line)
    return lines


def _first_incident(lines: list[str]) -> list[str]:
    """The lines up to the first traceback that follows an error and is not chained to it."""
    start = 0
    raised = False
    for at, line in enumerate(lines):
        if "Traceback (most recent" in line and raised:
            earlier = "\n".join(lines[start:at])
            if not re.search(r"ImportError|ModuleNotFoundError", earlier) or is_fatal(earlier):
                return lines[start:at]
            # The import that failed was optional, since the server went on.
            start = at
            raised = False
        if _CHAINED.search(line):
            raised = False
        elif not raised:
            raised = _is_error(line)
    return lines[start:]


def _is_error(line: str) -> bool:
    return bool(EXCEPTION.search(line)) and not _CONSEQUENCE.search(line)


def _message_indices(lines: list[str]) -> Iterator[int]:
    """Which lines are not quoted source code, which can name an error that was never raised."""
    column = None  # of the frame above, under which its code is indented
    for at, line in enumerate(lines):
        if frame := _FRAME.search(line):
            column = frame.start()
        elif column is None or line[max(column - 2, 0) : column + 2].strip():
            column = None
            if not line.lstrip().startswith("raise "):
                yield at


def _excerpt(lines: list[str], at: int) -> str:
    """Line `at`, from its exception on, and the indented lines that continue it."""
    raised = EXCEPTION.search(lines[at])
    column = raised.start() if raised and "error: " not in raised[0] else 0
    taken = [lines[at][column:].strip()]
    names_field = "validation error" in taken[0]  # pydantic names the field on the next line
    for offset, line in enumerate(lines[at + 1 : at + 4]):
        goes_on = line.startswith("  ", column) or (names_field and offset == 0)
        if not goes_on or _FRAME.search(line):
            break
        taken.append(line[column:].strip())
    return "\n".join(line[:_LONGEST_QUOTE] for line in taken if line)
