"""Tells which launch a line belongs to, by its container and its process."""

import re
from functools import lru_cache

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.log.server import ServerLog, Timeline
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
    found = _PID.search(head) or ("]: " in head and _JOURNALS_PID.search(head))
    if head.startswith("[") or "[pod/" in head:
        name = _container(head.partition("]")[0])
    else:
        name = _container(head.partition("|")[0]) if "|" in head else ""
    return name, found[1] if found else ""


@lru_cache(maxsize=4 * MAX_SERVERS)
def _container(prefix: str) -> str:
    found = _CONTAINER.fullmatch(strip_colours(prefix))
    return (found[1] or found[2] or found[3]) if found else ""


class Processes:
    """A new start may be a restart or a second server: that shows if the old one speaks again."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._newest: dict[str, ServerLog] = {}  # by container
        self._known: dict[Source, ServerLog] = {}  # the latest API processes
        self._live: dict[Source, ServerLog] = {}  # those heard since their container's last start
        self._by_prefix: dict[str, tuple[ServerLog, str]] = {}  # spares parsing each line's

    def heard(self, head: str) -> tuple[ServerLog, str]:
        """For a line of figures, which an API process writes: its launch, and that process."""
        prefix = head.partition("INFO")[0]
        found = self._by_prefix.get(prefix)
        if found is None:
            if len(self._by_prefix) > MAX_SERVERS:  # they hold a time
                self._by_prefix.clear()
            source = source_of(prefix)
            found = self._server_of(source, head), source[1]
            self._by_prefix[prefix] = found
        return found

    def _server_of(self, source: Source, head: str) -> ServerLog:
        name, pid = source
        server = self._known.get(source) or self._newest_in(name)
        known_pid = server.pid or (server.starter if _ONLY_API_PROCESS in head else 0)
        if pid and source not in self._known and self._is_another(server, known_pid, source, head):
            if _SEVERAL_ENGINES in head:
                self._timeline.doubt = f"processes {known_pid} and {pid} both log figures"
            else:
                server = self._begin(name, None)
        server.pid = server.pid or int(pid or 0)
        self._hear(source, server)
        return server

    def parent_of(self, source: Source) -> ServerLog:
        """For a line of any process. Of two servers, it is the one whose id is just below."""
        name, pid = source
        server, parent = self._newest_in(name), 0
        for (container, api_pid), candidate in self._live.items() if pid else ():
            if container == name and parent < int(api_pid or 0) <= int(pid):
                server, parent = candidate, int(api_pid)
        return self._known.get(source, server)

    def start(self, head: str, startup: Startup, later: bool) -> ServerLog:
        source = source_of(head)
        server = self.parent_of(source) if later else self._newest_in(source[0])
        if later:  # an engine names its model
            same = (s for (name, _), s in self._known.items() if name == source[0])
            server = next((s for s in (server, *same) if s.awaits_engine(startup)), server)
        twin = source[1] and not later and self._is_another(server, server.starter, source, head)
        if twin or not server.continues_with(startup, later):
            server = self._begin(source[0], startup)
        server.engine_started = later
        if not later:
            server.starter = server.starter or int(source[1] or 0)
            self._hear(source, server)
        return server

    def finish(self) -> None:
        for server in dict.fromkeys([*self._known.values(), *self._newest.values()]):
            server.finish()

    def _is_another(self, server: ServerLog, known_pid: int, source: Source, head: str) -> bool:
        apart = known_pid and int(source[1]) != known_pid
        several = server.has_several_api_processes or _ONE_OF_SEVERAL.search(head)
        return bool(apart and not several and not self._timeline.is_crowded)

    def _begin(self, name: str, startup: Startup | None) -> ServerLog:
        self._newest_in(name).finish(superseded=True)
        self._by_prefix.clear()
        self._live = {source: one for source, one in self._live.items() if source[0] != name}
        server = self._newest[name] = ServerLog(self._timeline, name or None, startup)
        return server

    def _hear(self, source: Source, server: ServerLog) -> None:
        self._live[source] = server
        if source[1]:
            self._known[source] = server
        if len(self._known) > 2 * MAX_SERVERS:
            oldest = next(iter(self._known))
            self._live.pop(oldest, None)
            if (forgotten := self._known.pop(oldest)) not in self._newest.values():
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
