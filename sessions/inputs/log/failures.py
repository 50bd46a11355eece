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
_LAST_LINES_QUOTED = 8
_CONTINUATION_LINES = 3  # the most that are quoted below an exception
_LINES_UNDER_A_FRAME = 12  # its source code, and lines of other processes, before the exception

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
# An exception can have any name. One with its module before it is known anywhere, and any other by
# its place under a traceback's last frame.
_WITH_MODULE = re.compile(r"(?:^|(?<=[\]):|] ))(?:[a-z_]\w{0,40}\.){2,8}[A-Z][a-z]\w{0,60}: ")
_ANY_NAME = re.compile(r"(?:(?:\w+\.)+\w+|(?:[A-Z]+[a-z0-9]+){2,8}+)(?:: |:?\s*$)")
_NO_FAILURE = re.compile(r"KeyboardInterrupt|SystemExit|GeneratorExit|[\w.]*Warning\b")
# torch ends every HIP or CUDA error with these, whatever the error was.
_FOOTER = re.compile(
    r"\s*(?:(?:HIP|CUDA) kernel errors might be|For debugging consider|Compile with `?TORCH_USE_"
    r"|Search for `(?:hip|cuda)Error|Device-side assertion)"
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
    last = "\n".join(map(unprefixed, lines[-_LAST_LINES_QUOTED:]))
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
    likeliest = messages[::-1]
    likeliest.sort(key=lambda index: bool(_CONSEQUENCE.search(lines[index])))
    raised = _errors(lines)
    errors = [index for index in messages if index in raised]
    for cause in FAILURES:
        if re.search(cause.within, text):
            for index in likeliest:
                if match := re.search(cause.sign, lines[index]):
                    fix = cause.fix.format(*match.groups())
                    return Diagnosis(cause.message, fix, _evidence_for(lines, index, match, errors))
    if not errors:
        errors = [index for index in messages if is_fatal(lines[index])][:1]
    if not errors:
        return None
    frames = [line for line in lines[: errors[0]] if _FRAME.search(line)]
    first_and_last = [_excerpt(lines, errors[0]), _excerpt(lines, errors[-1])]
    evidence = "\n".join(dict.fromkeys(first_and_last))
    return Diagnosis("", "", evidence, frames[-1] if frames else "")


def slow_path(line: str, t: float) -> ev.Notice | None:
    """A notice, if the line is a warning that vLLM fell back to something slow."""
    if "WARNING" in line:
        for cause in SLOW_PATHS:
            if re.search(cause.sign, line[:LONGEST_LINE]):
                warning = quoted(line)
                return ev.Notice(t, "info", cause.message, cause.fix, warning, code="slow_path")
    return None


def quoted(line: str) -> str:
    """The line as it is shown in evidence."""
    return unprefixed(line).strip()[:_LONGEST_QUOTE]


def has_exception(log: list[str]) -> bool:
    return any(map(EXCEPTION.search, log)) or bool(_errors([*map(unprefixed, log)]))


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
    errors = _errors(lines)
    for index, line in enumerate(lines):
        if "Traceback (most recent" in line and raised:
            earlier = "\n".join(lines[start:index])
            if not re.search(r"ImportError|ModuleNotFoundError", earlier) or is_fatal(earlier):
                return lines[start:index]
            # The import that failed was optional, since the server went on.
            start = index
            raised = False
        if _CHAINED.search(line):
            raised = False
        elif not raised:
            raised = index in errors
    return lines[start:]


def _errors(lines: list[str]) -> set[int]:
    """The indices of the lines that state an error of their own."""
    errors = set()
    margin = None  # of the traceback whose frames are being read
    last_frame = 0
    for index, line in enumerate(lines):
        named = _WITH_MODULE.search(line)
        if frame := _FRAME.search(line):
            margin = max(frame.start() - 2, 0)
            last_frame = index
        elif margin is not None and index <= last_frame + _LINES_UNDER_A_FRAME:
            named = named or _ANY_NAME.match(line, margin)
        is_exception = EXCEPTION.search(line) or (named and not _NO_FAILURE.match(named[0]))
        if is_exception and not _CONSEQUENCE.search(line):
            errors.add(index)
        if named or is_exception:
            margin = None
    return errors


def _message_indices(lines: list[str]) -> Iterator[int]:
    """The lines' indices, but for footers and source code, which name errors never raised."""
    column = None  # of the frame above, under which its code is indented
    for index, line in enumerate(lines):
        if frame := _FRAME.search(line):
            column = frame.start()
        elif column is None or line[max(column - 2, 0) : column + 2].strip():
            column = None
            if not line.lstrip().startswith("raise ") and not _FOOTER.match(line):
                yield index


def _evidence_for(lines: list[str], index: int, sign: re.Match[str], errors: list[int]) -> str:
    """The line that a cause rests on, and the exception too if that is another line."""
    evidence = _excerpt(lines, index)
    if sign[0].strip() not in evidence:  # it stands before the exception, or far into a long line
        start = max(sign.start() - _LONGEST_QUOTE // 2, 0)
        evidence += f"\n{lines[index][start : start + _LONGEST_QUOTE].strip()}"
    if errors and index not in errors:
        error = _excerpt(lines, errors[0])
        evidence = error if evidence in error else f"{evidence}\n{error}"
    return evidence


def _excerpt(lines: list[str], index: int) -> str:
    """Line `index`, from its exception on, and the indented lines that continue it."""
    raised = EXCEPTION.search(lines[index])
    column = raised.start() if raised and "error: " not in raised[0] else 0
    taken = [lines[index][column:].strip()]
    names_field = "validation error" in taken[0]  # pydantic names the field on the next line
    below = index + 1
    for offset, line in enumerate(lines[below : below + _CONTINUATION_LINES]):
        goes_on = line.startswith("  ", column) or (names_field and offset == 0)
        if not goes_on or _FRAME.search(line):
            break
        taken.append(line[column:].strip())
    return "\n".join(line[:_LONGEST_QUOTE] for line in taken if line)
