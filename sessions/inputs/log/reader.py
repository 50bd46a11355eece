"""Finds the lines that matter in a server log of any size, whatever stands before them."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.log import trouble
from specview.sessions.inputs.log.causes import REQUEST_FAULTS, Cause
from specview.sessions.inputs.log.failures import mentions_error, mentions_shutdown
from specview.sessions.inputs.log.hangs import LINES_OF_SILENCE, WAITING_FOR_A_WORKER
from specview.sessions.inputs.log.lines import as_written
from specview.sessions.inputs.log.processes import LogProcesses, source_of
from specview.sessions.inputs.log.readings import DIGITS
from specview.sessions.inputs.log.server import STARTS_KEPT_APART, LogTimeline, ServerLog
from specview.sessions.inputs.log.startup import LLAMA_CPP, SGLANG, VLLM, read_startup
from specview.sessions.model import events as ev
from specview.sessions.text.figures import plural
from specview.sessions.text.files import decode

_REQUEST = " HTTP/1.1"
_METRICS_SIGN = " metrics:"
_BEFORE_METRICS_SIGN = ("SpecDecoding", "Speculative")
_THROUGHPUT = "Avg generation throughput: "
_RUST_THROUGHPUT = "Avg generation tput: "  # as vLLM's Rust frontend writes it
_ARGUMENTS = re.compile(r"non-default args: |\] args: (?=Namespace\()")
_ENGINE = re.compile(r"Initializing an? (?:V\d )?LLM engine")
_LLAMA_CPP_START = re.compile(r"(?:load_model: |: (?=loading draft))loading (draft )?model '")
_QUOTED = re.compile(
    r"(?:Mean acceptance length|Per-position acceptance rate|(?:Avg )?Draft acceptance rate)"
    r": ?\d+\.\d+%?(?=,|[A-Z]|[\s`]*$)"
)
_ANSWER_TIME = re.compile(r" *(\d{1,9}\.\d+) ms / *(\d{1,9}) ")
_ROCM = ("platform rocm", "rocm.py", "+rocm", "/opt/rocm", "ROCM_ATTN", "ROCM_AITER", "VLLM_ROCM_")
_AITER = re.compile(r"""(VLLM_ROCM_USE_AITER)["']?[=:] ?["']?(0|1|[Tt]rue|[Ff]alse)\b""")
_WITHOUT_DIGITS = dict.fromkeys(DIGITS)
# How many ordinary lines are watched, since they may explain an error or show that it was outlived.
_LINES_OF_A_START = 5000
_LINES_AFTER_AN_ERROR = 6


class NothingFound(SpecviewError):
    """The file holds no figure and no failure of a server's log."""


def log_events(path: Path, blocks: Iterable[str], warnings: list[str]) -> list[ev.Event]:
    """The events of a log, from the blocks that `whole_lines` gives."""
    timeline = LogTimeline(path)
    reader = _LogReader(timeline)
    for text in as_written(iter(blocks)):
        reader.read(text)
    reader.processes.finish()
    timeline.add_speeds()
    if not timeline.tells_something:
        raise reader.nothing_found()
    if timeline.damaged:
        warnings.append(
            f"{path}: skipped {plural(timeline.damaged, 'cut or damaged metrics line')}."
        )
    if timeline.merged_restarts:
        warnings.append(
            f"{path}: after {STARTS_KEPT_APART:,} starts, a restart with unchanged settings is "
            "counted with the start before it."
        )
    if timeline.doubt:
        warnings.append(
            f"{path} is ambiguous: {timeline.doubt}. It is read as one server; if it holds two, "
            "the figures are mixed and a collapse may be false, so pass each server's log alone."
        )
    return timeline.events


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < 1e9 else None


class _LogReader:
    """Hands each line that matters to its launch.

    A line's `head` is what stands before its sign, such as a prefix and a time, and its `body`
    is what follows. Each reader in `_shapes` returns whether it took the line.
    """

    def __init__(self, timeline: LogTimeline) -> None:
        self.processes = LogProcesses(timeline)
        self._timeline = timeline
        self._last_metrics = ""
        self._lines_to_watch = _LINES_OF_A_START  # ordinary ones, which may explain an error
        # What a line holds, and what reads it. vLLM's two most frequent lines have a faster path.
        self._shapes: tuple[tuple[str, Callable[[str], bool]], ...] = (
            ("args: ", self._read_vllm_start),
            ("LLM engine", self._read_vllm_start),
            ("Mean acceptance length:", self._read_bare_metrics),
            ("acceptance rate:", self._read_bare_metrics),
            ("Decode batch", self._read_sglang_window),
            ("server_args=", self._read_sglang_start),
            ("draft acceptance ", self._read_llama_cpp_answer),
            ("acc per pos", self._read_llama_cpp_positions),
            ("eval time =", self._read_llama_cpp_time),
            (": loading ", self._read_llama_cpp_start),
            (WAITING_FOR_A_WORKER, self._read_wait),
            *((cause.sign, partial(self._read_request_fault, cause)) for cause in REQUEST_FAULTS),
        )

    def read(self, text: str) -> None:
        lines = text.replace(_RUST_THROUGHPUT, _THROUGHPUT).split("\n")
        unended = lines.pop()
        self._read_lines(lines)
        if self._is_cut(unended):
            self._timeline.damaged += 1
        elif unended:
            self._read_lines([unended])

    def _read_lines(self, lines: list[str]) -> None:
        if not self._lines_to_watch:  # most of a busy server's log
            ending = lines[-2 * LINES_OF_SILENCE :]  # may show that time passed in a hang
            lines = [line for line in lines[: -len(ending)] if _REQUEST not in line] + ending
        # Looking for a sign takes a pass over the text. So the frequent lines are taken out first,
        # and those that differ only in their digits count once.
        others = [line for line in lines if _METRICS_SIGN not in line and _THROUGHPUT not in line]
        without_digits = "\n".join(others).encode("latin-1").translate(None, DIGITS)
        rest = b"\n".join(set(without_digits.split(b"\n"))).decode("latin-1")
        shapes = [(sign, read) for sign, read in self._shapes if sign in rest]
        has_trouble = any(sign in rest for sign in trouble.SIGNS)
        if not self._timeline.on_rocm:
            self._timeline.on_rocm = any(sign in rest for sign in _ROCM)
        for line in lines:
            head, has_metrics, body = line.partition(_METRICS_SIGN)
            if has_metrics and head.endswith(_BEFORE_METRICS_SIGN):
                if "prompt: " not in head:  # a logged request may quote such a line
                    self._last_metrics = body
                    server, _ = self.processes.writer_of(head)
                    server.add_metrics(head, body)
            elif _THROUGHPUT in line:
                self._read_throughput(line)
            elif line:
                for sign, read in shapes:
                    if sign in line and "prompt: " not in line and read(line):
                        break
                else:
                    if has_trouble or self._lines_to_watch:
                        self._read_other(line)

    def _is_cut(self, last_line: str) -> bool:
        """A last line without a line break is cut if it is only the start of the one before."""
        body = last_line.partition(_METRICS_SIGN)[2].translate(_WITHOUT_DIGITS)
        before = self._last_metrics.translate(_WITHOUT_DIGITS)
        return bool(body) and body != before and before.startswith(body)

    def _read_other(self, line: str) -> None:
        ordinary = "INFO" in line and not mentions_error(line) and not mentions_shutdown(line)
        if ordinary and not self._lines_to_watch:
            return
        server = self._parent_of(line)
        if "startup complete" in line:
            server.hangs.forget_waits()
        server.trouble.add(line)
        if server.hangs.is_stalled:
            server.hangs.add_other(line)
            self._lines_to_watch = _LINES_AFTER_AN_ERROR
        if server.trouble.served:
            self._lines_to_watch = min(self._lines_to_watch, _LINES_AFTER_AN_ERROR)
        else:
            server.clues.read(line)
            if "AITER" in line and "INFO" not in line and "WARNING" not in line:
                self._timeline.variables.update(_AITER.findall(line))
        if mentions_error(line):
            self._lines_to_watch = max(self._lines_to_watch, _LINES_AFTER_AN_ERROR)
        elif self._lines_to_watch:
            self._lines_to_watch -= 1

    def _parent_of(self, line: str) -> ServerLog:
        return self.processes.parent_of(source_of(line[:300]))

    def _read_wait(self, line: str) -> bool:
        self._parent_of(line).hangs.add_wait(line)
        return True

    def _read_request_fault(self, cause: Cause, line: str) -> bool:
        if "DEBUG" not in line:  # there it is only a draft that the grammar turned down
            self._parent_of(line).trouble.add_request_fault(cause, line)
        return False  # the line may be part of a crash too

    def _read_throughput(self, line: str) -> None:
        head, _, body = line.partition(_THROUGHPUT)
        tokens_per_second = _number(body[:20].partition("t")[0])
        if tokens_per_second is not None and "prompt: " not in head:
            server, pid = self.processes.writer_of(head)
            _, names_engine, engine = head.rpartition("Engine ")
            stream = pid + engine[:3] if names_engine else pid  # as in "Engine 001"
            server.add_throughput(stream, tokens_per_second, "Running: 0" not in body)
            server.clues.read_throughput(head)
            server.hangs.add_window(stream, line, tokens_per_second)
            if not tokens_per_second and server.hangs.is_stalled:
                self._lines_to_watch = max(self._lines_to_watch, _LINES_AFTER_AN_ERROR)

    def _read_vllm_start(self, line: str) -> bool:
        arguments = _ARGUMENTS.search(line)
        if match := arguments or _ENGINE.search(line):
            self._start(line, match.start(), later=not arguments)
        return bool(match)

    def _read_bare_metrics(self, line: str) -> bool:
        """Reads a metrics line as people quote it, without its beginning."""
        if match := _QUOTED.search(line):
            head = line[: match.start()]
            self._server(head, VLLM).add_metrics(head, f" {line[match.start() :]}")
        return bool(match)

    def _read_sglang_start(self, line: str) -> bool:
        if "model_path" in line:
            self._start(line, line.index("server_args="), program=SGLANG)
        return True

    def _read_sglang_window(self, line: str) -> bool:
        head, _, body = line.partition("Decode batch")
        prefix, _, own_prefix = head.rpartition("[")  # SGLang's own is [time DP0 TP0]
        server = self._server(prefix, SGLANG)
        acceptance, _, speed = body.partition("(token/s):")
        tokens_per_second = _number(speed.partition(",")[0])
        if tokens_per_second is not None:
            rank = own_prefix.partition("DP")[2][:2]
            server.add_throughput(rank, tokens_per_second, True)
        if "accept" in acceptance:
            server.add_metrics(head, acceptance)
        return True

    def _read_llama_cpp_start(self, line: str) -> bool:
        if match := _LLAMA_CPP_START.search(line):
            self._start(line, match.start(), later=bool(match[1]), program=LLAMA_CPP)
        return bool(match)

    def _read_llama_cpp_answer(self, line: str) -> bool:
        head, _, body = line.partition("draft acceptance ")
        if "generated" not in body:
            return False
        # Without the padding of its numbers, every such line has the same shape.
        self._llama_cpp(head).add_metrics(head, body.replace(" ", ""))
        return True

    def _read_llama_cpp_positions(self, line: str) -> bool:
        head, sign, body = line.partition("acc per pos")
        self._llama_cpp(head).extend_metrics(f", {sign}{body}")
        return True

    def _read_llama_cpp_time(self, line: str) -> bool:
        head, _, body = line.partition("eval time =")
        if not head.endswith("prompt ") and (match := _ANSWER_TIME.match(body)):
            self._llama_cpp(head).add_answer(int(match[2]), float(match[1]) / 1000)
        return True

    def _llama_cpp(self, head: str) -> ServerLog:
        """The line's launch. Its time and task are cut off, so that its prefix repeats."""
        return self._server(head.partition("slot ")[0].rstrip("0123456789. I"), LLAMA_CPP)

    def _server(self, head: str, program: str) -> ServerLog:
        server = self.processes.writer_of(head)[0]
        server.program = program
        return server

    def _start(self, line: str, at: int, later: bool = False, program: str = VLLM) -> None:
        """Reads the settings from offset `at`. A `later` line adds to the first of a start."""
        startup = read_startup(decode(line[at:].encode("latin-1")))
        server = self.processes.start(line[:at], startup, later)
        server.program = program
        self._lines_to_watch = _LINES_OF_A_START

    def nothing_found(self) -> SpecviewError:
        path = self._timeline.path
        if damaged := self._timeline.damaged:
            return NothingFound(
                f"{path} has {plural(damaged, 'speculative metrics line')}, but none with whole "
                "counts or a whole accepted length.",
                "Pass the log as the server wrote it, with no line cut.",
            )
        if self._timeline.numbered["launch"] or self._last_metrics:
            return NothingFound(
                f"{path} is a server's log, but shows no drafted token and no failure.",
                "vLLM logs `SpecDecoding metrics` every 10 s while it serves requests with "
                "--speculative-config, unless it was started with --disable-log-stats.",
            )
        return NothingFound(
            f"{path} holds no speculative decoding figures in a form that specview reads.",
            "Pass a specview recording, a log or a /metrics page of vLLM, llama.cpp or SGLang, "
            "what `vllm bench serve` printed or saved, or a response with per-request metrics.",
        )
