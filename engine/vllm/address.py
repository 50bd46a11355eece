"""Where vLLM's API listens: a private socket, unless the user asks for a port."""

import errno
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from specview.engine.live.source import EngineOptions
from specview.sessions.errors import SpecviewError, UsageError

ADDRESS_FLAGS = ("--host", "--port", "--uds")
SHARE_THE_SOCKET = (
    "Start a container with --launcher 'docker run -v {folder}:{folder} ...' and no --uds, or let "
    "vLLM serve on a --port that specview can reach."
)
_VLLM_PORT = 8000
_LOOPBACK_FOR_ANY_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


@dataclass(frozen=True)
class ListenAddress:
    """A Unix socket, or a host and port, for a vLLM that specview starts."""

    socket_path: str | None = None
    host: str = "127.0.0.1"
    port: int | None = None
    scheme: str = "http"

    @classmethod
    def chosen_by(cls, options: EngineOptions) -> "ListenAddress":
        """Returns what the user asked for. With no path and no port, specview chooses."""
        user = options.arguments
        scheme = "https" if user.has("--ssl-certfile") else "http"
        if path := user.value("--uds"):
            return cls(path, scheme=scheme)
        host = user.value("--host") if user.has("--host") else options.host
        port = user.value("--port") if user.has("--port") else options.port
        if host is None and port is None:
            return cls(scheme=scheme)
        if host is None:
            host = "127.0.0.1"
        digits = str(_VLLM_PORT if port is None else port)
        if not (digits.isdecimal() and len(digits) <= 5 and 1 <= int(digits) <= 65535):
            raise UsageError(f"--port {digits} is not a port.", "Give a number from 1 to 65535.")
        return cls(host=host, port=int(digits), scheme=scheme)

    @property
    def shared(self) -> bool:
        """Whether it names a place at which other clients could reach the server."""
        return self.port is not None or self.socket_path is not None

    @property
    def flags(self) -> list[str]:
        if self.socket_path:
            return ["--uds", self.socket_path]
        return ["--host", self.host, "--port", str(self.port)]

    @property
    def url(self) -> str:
        """The URL for specview's own requests."""
        if self.socket_path:
            return f"{self.scheme}://localhost"
        return self._url(_LOOPBACK_FOR_ANY_HOST.get(self.host, self.host))

    @property
    def label(self) -> str:
        return f"unix:{self.socket_path}" if self.socket_path else f"{self._url(self.host)}/v1"

    def _url(self, host: str) -> str:
        if ":" in host:  # IPv6
            host = f"[{host}]"
        return f"{self.scheme}://{host}:{self.port}"

    def reserve(self) -> socket.socket | None:
        """Keeps other specviews off the port, on which vLLM listens only once it has loaded."""
        if self.port is None or sys.platform != "linux":
            return None
        token = socket.socket(socket.AF_UNIX)
        try:
            token.bind(f"\0specview-port-{self.port}")
        except OSError:
            token.close()
            raise self._in_use("another specview") from None
        return token

    def check_free(self) -> None:
        if self.socket_path and os.path.lexists(self.socket_path):
            raise SpecviewError(
                f"--uds {self.socket_path} already exists.", "Remove it, or give another path."
            )
        if self.port is None:
            return
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            socket.create_server((self.host, self.port), family=family).close()
        except (OSError, TypeError, ValueError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise self._in_use("another program") from None
            raise SpecviewError(
                f"Cannot serve on {self.host} port {self.port}: {error}.",
                "Give --host an address of this machine, and --port one above 1023.",
            ) from None

    def remove_socket(self) -> None:
        """Removes the last launch's socket, since vLLM binds without unlinking."""
        if self.socket_path and Path(self.socket_path).is_socket():
            Path(self.socket_path).unlink(missing_ok=True)

    @property
    def is_forbidden(self) -> bool:
        """Whether the socket exists, and this user may not connect to it."""
        path = self.socket_path or ""
        return os.path.exists(path) and not os.access(path, os.W_OK)

    def why_unreachable(self) -> SpecviewError:
        """Explains why a vLLM that says that it serves here does not answer."""
        serves = f"vLLM serves on {self.socket_path or self.label}"
        if self.port is not None:
            return SpecviewError(
                f"{serves}, and specview cannot reach that port.",
                "Give a container --network host, or publish the port and add --host 0.0.0.0.",
            )
        if self.is_forbidden:
            cause = "which belongs to another user"
        elif os.path.exists(self.socket_path or ""):
            cause = "which gives no answer here, as from another machine's kernel"
        else:
            cause = "which exists only where vLLM runs, as in a container"
        return SpecviewError(f"{serves}, {cause}.", SHARE_THE_SOCKET)

    def _in_use(self, by: str) -> SpecviewError:
        return SpecviewError(
            f"Port {self.port} is in use by {by}.",
            "Choose another with --port. To watch a vLLM that runs there: "
            f"specview attach {self.url}",
        )
