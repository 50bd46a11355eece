"""Tells which launch a line belongs to, by its container and its process."""

import re
from functools import lru_cache

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.log.server import LogTimeline, ServerLog
from specview.sessions.inputs.log.startup import Startup
from specview.sessions.text.escapes import strip_colours

MAX_SERVERS = 200
# As `docker compose logs`, `kubectl logs --prefix` and llama.cpp's router name a line's source.
_CONTAINER = re.compile(r"(?!INFO\b)([A-Za-z][\w.-]{0,80}) +|\[pod/([\w./-]{1,200})|\[(\d{4,5})")
_PID = re.compile(r"pid=(\d{1,9})")
_JOURNALS_PID = re.compile(r"\w\[(\d{1,9})\]: ")
_ONE_OF_SEVERAL = re.compile(r"(?i:apiserver)_\d")  # vLLM numbers a server's API processes
_ONLY_API_PROCESS = "APIServer pid="  # which prints both the arguments and the figures
_SEVERAL_ENGINES = "Engines Aggregated"

Source = tuple[str, str]  # a container and a process id, either of which may be empty


def source_of(head: str) -> Source:
    """The container and the process that a line's prefix names."""
    pid = _PID.search(head)
    if not pid and "]: " in head:
        pid = _JOURNALS_PID.search(head)
    container = ""
    if head.startswith("[") or "[pod/" in head:
        container = _container(head.partition("]")[0])
    elif "|" in head:
        container = _container(head.partition("|")[0])
    return container, pid[1] if pid else ""


@lru_cache(maxsize=4 * MAX_SERVERS)
def _container(prefix: str) -> str:
    match = _CONTAINER.fullmatch(strip_colours(prefix))
    if not match:
        return ""
    return match[1] or match[2] or match[3]


class LogProcesses:
    """Knows which launch each container and process of a log belongs to.

    A new start may be a restart or a second server. That shows only if the old one logs again.
    """

    def __init__(self, timeline: LogTimeline) -> None:
        self._timeline = timeline
        self._newest: dict[str, ServerLog] = {}  # by container
        self._known: dict[Source, ServerLog] = {}  # the latest API processes
        self._live: dict[Source, ServerLog] = {}  # those heard since their container's last start
        self._by_prefix: dict[str, tuple[ServerLog, str]] = {}  # a cache for `writer_of`

    def writer_of(self, head: str) -> tuple[ServerLog, str]:
        """The launch and the process id of a line of figures, which an API process writes."""
        prefix = head.partition("INFO")[0]
        writer = self._by_prefix.get(prefix)
        if writer is None:
            if len(self._by_prefix) > MAX_SERVERS:  # a prefix with a time in it never repeats
                self._by_prefix.clear()
            source = source_of(prefix)
            writer = self._server_of(source, head), source[1]
            self._by_prefix[prefix] = writer
        return writer

    def _server_of(self, source: Source, head: str) -> ServerLog:
        name, pid = source
        server = self._known.get(source) or self._newest_in(name)
        known_pid = server.pid
        if not known_pid and _ONLY_API_PROCESS in head:
            known_pid = server.starter
        if pid and source not in self._known and self._is_another(server, known_pid, source, head):
            if _SEVERAL_ENGINES in head:
                self._timeline.doubt = f"processes {known_pid} and {pid} both log figures"
            else:
                server = self._begin(name, None)
        server.pid = server.pid or int(pid or 0)
        self._remember(source, server)
        return server

    def parent_of(self, source: Source) -> ServerLog:
        """The launch of any process: that whose API process has the nearest id below its own."""
        if source in self._known:
            return self._known[source]
        name, pid = source
        server = self._newest_in(name)
        if not pid:
            return server
        nearest_pid = 0
        for (container, api_pid), candidate in self._live.items():
            if container == name and nearest_pid < int(api_pid or 0) <= int(pid):
                server = candidate
                nearest_pid = int(api_pid)
        return server

    def start(self, head: str, startup: Startup, later: bool) -> ServerLog:
        """The launch that a line of start-up settings begins or continues.

        `later` is false for an API process's arguments, and true for an engine's configuration.
        """
        source = source_of(head)
        name, pid = source
        if later:
            server = self._server_of_engine(source, startup)
            is_second_server = False
        else:
            server = self._newest_in(name)
            is_second_server = bool(pid) and self._is_another(server, server.starter, source, head)
        if is_second_server or not server.continues_with(startup, later):
            server = self._begin(name, startup)
        server.engine_started = later
        if not later:
            server.starter = server.starter or int(pid or 0)
            self._remember(source, server)
        return server

    def finish(self) -> None:
        for server in dict.fromkeys([*self._known.values(), *self._newest.values()]):
            server.finish()

    def _server_of_engine(self, source: Source, startup: Startup) -> ServerLog:
        """The launch in the engine's container that waits for its model, or else its parent."""
        parent = self.parent_of(source)
        neighbours = [server for (name, _), server in self._known.items() if name == source[0]]
        for server in (parent, *neighbours):
            if server.awaits_engine(startup):
                return server
        return parent

    def _is_another(self, server: ServerLog, known_pid: int, source: Source, head: str) -> bool:
        """Whether the line's process belongs to another server than this one."""
        if not known_pid or int(source[1]) == known_pid:
            return False
        has_several = server.has_several_api_processes or _ONE_OF_SEVERAL.search(head)
        return not (has_several or self._timeline.is_crowded)

    def _begin(self, name: str, startup: Startup | None) -> ServerLog:
        self._newest_in(name).finish(superseded=True)
        self._by_prefix.clear()
        self._live = {source: live for source, live in self._live.items() if source[0] != name}
        server = self._newest[name] = ServerLog(self._timeline, name or None, startup)
        return server

    def _remember(self, source: Source, server: ServerLog) -> None:
        self._live[source] = server
        if source[1]:
            self._known[source] = server
        if len(self._known) > 2 * MAX_SERVERS:
            oldest = next(iter(self._known))
            self._live.pop(oldest, None)
            forgotten = self._known.pop(oldest)
            if forgotten not in self._newest.values():
                forgotten.finish()

    def _newest_in(self, name: str) -> ServerLog:
        if name not in self._newest:
            if len(self._newest) > MAX_SERVERS:
                raise SpecviewError(
                    f"{self._timeline.path} holds the lines of more than {MAX_SERVERS} servers, "
                    "the limit.",
                    "Pass the log of fewer.",
                )
            self._newest[name] = ServerLog(self._timeline, name or None, None)
        return self._newest[name]
