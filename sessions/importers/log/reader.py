"""Finds the lines that matter in a server log of any size, whatever stands before them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.figures import plural
from specview.sessions.importers.log.readings import DIGITS
from specview.sessions.importers.log.server import STARTS_KEPT_APART, ServerLog, Timeline
from specview.sessions.importers.log.startup import read_startup
from specview.sessions.text import strip_colours
from specview.sessions.textfile import decode

MAX_LINE_BYTES = 1 << 20
MAX_SERVERS = 200
_METRICS = ("SpecDecoding", "Speculative")
_THROUGHPUT = "Avg generation throughput: "
_ARGUMENTS = re.compile(r"non-default args: |\] args: (?=Namespace\()")
_ENGINE = re.compile(r"Initializing an? (?:V\d )?LLM engine")
# As `docker compose logs` and `kubectl logs --prefix` name a line's container.
_CONTAINER = re.compile(r"(?!INFO\b)([A-Za-z][\w.-]{0,80}) +|\[pod/([\w./-]{1,200})")
_ROCM = ("platform rocm", "rocm.py", "+rocm", "/opt/rocm", "ROCM_ATTN", "ROCM_AITER", "VLLM_ROCM_")
_WITHOUT_DIGITS = dict.fromkeys(DIGITS)


def log_events(path: Path, blocks: Iterable[bytes], warnings: list[str]) -> Iterator[ev.Event]:
    timeline = Timeline(path)
    reader, partial = _Reader(timeline), b""
    for block in blocks:
        whole, line_break, rest = block.replace(b"\r", b"\n").rpartition(b"\n")
        if line_break:
            reader.read(partial + whole)
            partial = b""
            yield from timeline.events
            timeline.events.clear()
        partial = (partial + rest)[-MAX_LINE_BYTES:]
    reader.finish(partial)
    yield from timeline.events
    warnings += reader.warnings()


@lru_cache(maxsize=4 * MAX_SERVERS)
def _container(prefix: str) -> str:
    found = _CONTAINER.fullmatch(strip_colours(prefix))
    return (found[1] or found[2]) if found else ""


class _Reader:
    def __init__(self, timeline: Timeline) -> None:
        self._path, self._timeline = timeline.path, timeline
        self._servers = {"": ServerLog(self._timeline, None)}
        self._last_metrics = ""
        self._cut_short = False

    def read(self, content: bytes) -> None:
        text = content.decode("latin-1")  # one byte each, and searching text is the faster
        if "\xa0" in text:  # no-break spaces, in a log copied from a web page
            text = text.replace("\xc2\xa0", " ")
        if not self._timeline.on_rocm and ("rocm" in text or "ROCM" in text):
            self._timeline.on_rocm = any(sign in text for sign in _ROCM)
        for line in text.split("\n"):
            if " metrics:" in line:
                head, _, body = line.partition(" metrics:")
                if head.endswith(_METRICS) and "prompt: " not in head:
                    self._last_metrics = body
                    self._server(head).add_metrics(head, body)
            elif _THROUGHPUT in line:
                self._read_throughput(line)
            elif "args: " in line or "LLM engine" in line:
                self._read_startup(line)

    def finish(self, last_line: bytes) -> None:
        """A last line without a line break is cut if it is only the start of the one before."""
        body = last_line.decode("latin-1").partition(" metrics:")[2].translate(_WITHOUT_DIGITS)
        before = self._last_metrics.translate(_WITHOUT_DIGITS)
        self._cut_short = bool(body) and body != before and before.startswith(body)
        if not self._cut_short:
            self.read(last_line)
        for server in self._servers.values():
            server.finish()
        if not self._timeline.windows:
            raise self._nothing_found()

    def warnings(self) -> list[str]:
        found, timeline = [], self._timeline
        if damaged := timeline.damaged + self._cut_short:
            found.append(f"{self._path}: skipped {plural(damaged, 'cut or damaged metrics line')}.")
        if timeline.merged_restarts:
            found.append(
                f"{self._path}: after {STARTS_KEPT_APART:,} starts, a restart with unchanged "
                "settings is counted with the start before it."
            )
        return found

    def _server(self, head: str) -> ServerLog:
        if "|" in head:
            name = _container(head.partition("|")[0])
        else:
            name = _container(head.partition("]")[0]) if "[pod/" in head else ""
        if name not in self._servers:
            if len(self._servers) > MAX_SERVERS:
                raise SpecviewError(
                    f"{self._path} holds the lines of more than {MAX_SERVERS} servers, the limit.",
                    "Pass the log of fewer.",
                )
            self._servers[name] = ServerLog(self._timeline, name)
        return self._servers[name]

    def _read_throughput(self, line: str) -> None:
        head, _, body = line.partition(_THROUGHPUT)
        try:
            tokens_per_second = float(body.partition(" ")[0])
        except ValueError:
            return
        if 0 < tokens_per_second < 1e9 and "prompt: " not in head:  # idle time is left out
            _, named, engine = head.rpartition("Engine ")
            self._server(head).add_throughput(engine[:3] if named else "", tokens_per_second)

    def _read_startup(self, line: str) -> None:
        arguments = _ARGUMENTS.search(line)
        found = arguments or _ENGINE.search(line)
        if found and "prompt: " not in (head := line[: found.start()]):
            startup = read_startup(decode(line[found.start() :].encode("latin-1")))
            self._server(head).add_startup(startup, from_engine=not arguments)

    def _nothing_found(self) -> SpecviewError:
        if damaged := self._timeline.damaged:
            return SpecviewError(
                f"{self._path} has {plural(damaged, 'speculative metrics line')}, but none with "
                "whole Accepted and Drafted counts.",
                "Pass the log as vLLM wrote it, with no line cut or wrapped.",
            )
        if self._timeline.numbered["launch"] or self._last_metrics:
            return SpecviewError(
                f"{self._path} is a vLLM log, but shows no drafted token.",
                "vLLM logs `SpecDecoding metrics` every 10 s while it serves requests with "
                "--speculative-config, unless it was started with --disable-log-stats.",
            )
        return SpecviewError(
            f"{self._path} holds no speculative decoding figures.",
            "Pass a specview recording, a vLLM log with `SpecDecoding metrics` lines, a saved "
            "/metrics page, or a result of `vllm bench serve --save-result`.",
        )
