"""Tells from a pasted log whether a launch crashed, and whether it had served by then."""

import re
from collections import Counter

from specview.sessions.inputs.log import failures
from specview.sessions.inputs.log.causes import REQUEST_FAULTS, Cause
from specview.sessions.model import events as ev
from specview.sessions.store.redact import hide_secrets
from specview.sessions.text.escapes import strip_colours
from specview.sessions.text.files import decode

# Once a server is up, text with none of these is not searched line by line.
SIGNS = (
    *("Error", "error", "ERROR", "WARNING", "CRITICAL", "Traceback", " fault", "Exception"),
    *("ASSERT", "Killed", "killed", "dumped", "with code"),
)
_LINES_KEPT = 1500  # with several ranks, the first error is followed by many tracebacks
_WARNINGS_READ = 2000
_SERVING = re.compile(r'startup complete|HTTP/1\.1\\?" \d|server is listening|fired up and ready')
_STOPPED = re.compile(
    r"KeyboardInterrupt|received signal=SIG|shutdown trig|Shutting down FastAPI|Gracefully [Ss]top"
)
_IN_A_STEP = re.compile(r", in (?:run_busy_loop|_process_engine_step|event_loop_\w+)\b")
_IN_A_WORKER = re.compile(r", in (?:execute_model|sample_tokens|propose\w*)\b")  # warm-up too
_IN_A_REQUEST = re.compile(r"ASGI application|, in create_(?:chat_)?completion\b|vllm/benchmarks/")
_IN_A_START = re.compile(r"Capturing|, in (?:load_\w+|profile_run|_initialize_kv_caches)\b")
_OF_A_SERVER = re.compile(r"vllm|pid=\d|sglang|ggml|\.py:\d+\]")
_IMPORT = re.compile(r"ImportError|ModuleNotFoundError")
_IN_JSON = re.compile(r'"(?:log|message|msg|textPayload|MESSAGE|line)": ?"((?:[^"\\]|\\.)*+)')
_UNKNOWN = {"failed": "The server failed to start.", "died": "The engine died while it served."}
_IF_UNKNOWN = "Its own error is the evidence. Try without the drafter, to see if that is the cause."


def request_fault_notice(cause: Cause, detail: str, t: float = 0) -> ev.Notice:
    return ev.Notice(t, "warning", cause.message, cause.fix, detail, code="grammar_fails")


class TroubleLog:
    """What one launch logged since it last showed that it was serving."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.served = False
        self._fatal = False
        self._closed = False  # later lines are ignored
        self._ended = False
        self._outlived = ""  # the first error that did not stop it
        self._slow_paths: dict[str, ev.Notice] = {}
        self._warnings = 0
        self._request_faults: Counter[Cause] = Counter()
        self._first_lines: dict[Cause, str] = {}  # of each of those faults

    @property
    def raised(self) -> bool:
        return self._is_fatal() or any("Traceback" in line for line in self.lines)

    def add(self, line: str) -> None:
        if self._closed or "prompt: " in line:
            return
        if "WARNING" in line and "unexpectedly" not in line:
            self._add_warning(line)
        elif not self.served and _SERVING.search(line):
            self.serving()
        elif _STOPPED.search(line):
            self._closed = True  # a server that is told to stop goes on to log a dead engine
        else:
            self.lines.append(line[: failures.LONGEST_LINE])
            if len(self.lines) >= 2 * _LINES_KEPT:
                if self._is_fatal():
                    self._closed = True
                else:
                    del self.lines[:_LINES_KEPT]

    def add_request_fault(self, cause: Cause, line: str) -> None:
        self._request_faults[cause] += 1
        self._first_lines.setdefault(cause, line)

    def serving(self) -> None:
        """Notes that the server is serving, so it outlived any error that was not fatal."""
        if self.lines and self._is_fatal():
            return
        if self.lines and self.served and not self._outlived and self.raised:
            self._outlived = self._first_error()
        self.lines.clear()
        self.served = True

    def take_notices(self) -> list[ev.Notice]:
        """Hands over the notices of what the server outlived. Call it after `ending`."""
        if self.served and not self._ended:
            self.serving()
        notices = list(self._slow_paths.values())
        faults = [cause for cause in REQUEST_FAULTS if cause in self._request_faults]
        if faults:
            cause = faults[0]  # the later ones come with it
            detail = failures.quoted(message_of(self._first_lines[cause]))
            count = self._request_faults[cause]
            if count > 1:
                detail = f"The first of {count:,} such lines: {detail}"
            notices.append(request_fault_notice(cause, detail))
        if self._outlived:
            message = "The log holds errors, but no sign that they stopped the server. The first:"
            notices.append(ev.Notice(0, "warning", message, "", self._outlived))
        self._slow_paths = {}
        self._request_faults.clear()
        self._outlived = ""
        return notices

    def ending(
        self, started: bool, superseded: bool, is_vllm: bool
    ) -> tuple[ev.EndReason, ev.Notice] | None:
        """How the launch crashed, or None if the log shows no crash.

        `started` means that the log holds its arguments, and `superseded` that a start follows.
        """
        lines = list(map(message_of, self.lines))
        text = "\n".join(lines)
        fatal = self._is_fatal()
        diagnosis = failures.diagnose(lines)
        if not diagnosis or not (fatal or failures.has_exception(lines)):
            return None
        in_a_step = _IN_A_STEP.search(text) or any(sign in text for sign in failures.DIED)
        if not (fatal or in_a_step or (self.served and _IN_A_WORKER.search(text))):
            # Any other error counts only if it stopped a server from starting.
            of_a_server = started or diagnosis.cause or _OF_A_SERVER.search(text)
            # Before its arguments, vLLM prints tracebacks of optional imports.
            optional = superseded and not started and _IMPORT.search(diagnosis.evidence)
            if self.served or optional or not of_a_server or _IN_A_REQUEST.search(text):
                return None
        self._ended = True
        reason: ev.EndReason = "failed"
        if not any(sign in text for sign in failures.FAILED_START):
            in_a_start = started or not fatal or _IN_A_START.search(text)
            if self.served or in_a_step or not in_a_start:
                reason = "died"
        fix = _IF_UNKNOWN
        if diagnosis.cause and is_vllm and not re.search("sglang|ggml", text, re.I):
            fix = diagnosis.fix  # the known fixes name vLLM's flags
        message = diagnosis.cause or _UNKNOWN[reason]
        return reason, ev.Notice(0, "error", message, fix, diagnosis.evidence)

    def _add_warning(self, line: str) -> None:
        self._warnings += 1
        if self._warnings > _WARNINGS_READ:
            return
        if notice := failures.slow_path(message_of(line), 0):
            self._slow_paths.setdefault(notice.message, notice)

    def _is_fatal(self) -> bool:
        self._fatal = self._fatal or failures.is_fatal("\n".join(self.lines))
        return self._fatal

    def _first_error(self) -> str:
        diagnosis = failures.diagnose(message_of(line) for line in self.lines if "INFO" not in line)
        return diagnosis.evidence if diagnosis else "a traceback"


def message_of(line: str) -> str:
    """The line's message as text, without JSON wrapping, colours or secrets."""
    line = decode(line[: failures.LONGEST_LINE].encode("latin-1"))
    if message := _IN_JSON.search(line):
        line = message[1]
    return hide_secrets(strip_colours(line.replace("\\u001b", "\x1b").replace('\\"', '"')))
