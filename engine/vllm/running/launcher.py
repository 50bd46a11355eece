"""vLLM behind the user's command prefix, as in a container, where a second guard runs it."""

import asyncio
import contextlib
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from specview.engine.vllm.running import guard
from specview.sessions.errors import SpecviewError

Variables = dict[str, str]

_MAX_VARIABLES_BYTES = 4 << 20
_PYTHON = "python3"
_SHARE = "Share the folder at its own path, as in `-v {folder}:{folder}`."
# A sign in the launcher's output, its cause, and the next step. The first that matches wins.
_CAUSES = (
    (
        ("not a TTY", "a terminal is required", "a password is required"),
        "The launcher asks for a terminal, and has none.",
        "Leave out -t, and use a command that asks for no password.",
    ),
    (
        ("usage: vllm", "unrecognized arguments", "invalid choice"),
        "The image's entry point took specview's command for its own arguments.",
        "Add --entrypoint '' before the image's name.",
    ),
    (
        (f"{guard.SCRIPT}': [Errno 2]",),
        "Behind the launcher, specview's folder cannot be seen.",
        f"{_SHARE} For another machine, see `specview probe --help`.",
    ),
    (
        (f"{guard.SCRIPT}': [Errno 13]",),
        "Behind the launcher, specview's folder cannot be entered.",
        "Run the container as root or as you. Under SELinux, add --security-opt label=disable.",
    ),
    (
        ("specview cannot be reached",),
        "Behind the launcher, a socket in specview's folder leads nowhere.",
        "A socket works only within one machine's kernel. Run specview where vLLM runs.",
    ),
)


class Launcher:
    """The command and its variables go by a socket, so no secret is on disk or in the prefix."""

    def __init__(
        self, prefix: str, folder: Path, launch: Callable[[Variables], tuple[list[str], Variables]]
    ) -> None:
        """`launch` takes the variables in there, and gives the command and those to add."""
        script = f'{prefix.replace("{folder}", str(folder))} "$@"'
        self.command = ["sh", "-c", script, "launcher", _PYTHON, "-I", str(folder / guard.SCRIPT)]
        self._folder, self._launch = folder, launch
        self._server: asyncio.Server | None = None
        self._line: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    @property
    def was_reached(self) -> bool:
        return self._line is not None

    async def open(self) -> None:
        shutil.copyfile(guard.__file__, self._folder / guard.SCRIPT)
        path = self._folder / guard.LINE
        self._server = await asyncio.start_unix_server(
            self._answer, path, limit=_MAX_VARIABLES_BYTES
        )

    async def release(self) -> None:
        """Returns once the guard in there has ended every process of vLLM."""
        server, self._server = self._server, None
        if server:
            server.close()
        if self._line:
            reader, writer = self._line
            with contextlib.suppress(OSError):  # a timeout is one too
                writer.write_eof()
                await asyncio.wait_for(reader.read(), guard.GIVE_UP_SECONDS)
            writer.close()

    def failure(self, log: Sequence[str], status: int | None) -> SpecviewError | None:
        """None where it did run vLLM as it was told to."""
        whole, last = "\n".join(log), "\n".join(log[-8:])
        if self.was_reached:
            if guard.CANNOT_RUN not in whole:
                return None
            message = "Behind the launcher, vLLM's program cannot be run."
            return SpecviewError(message, "Give the path that it has there as --vllm PATH.", last)
        for signs, message, next_step in _CAUSES:
            if any(sign in whole for sign in signs):
                return SpecviewError(message, next_step, last)
        ended = "" if status is None else f", and ended with status {status}"
        return SpecviewError(
            f"The launcher did not run specview's command{ended}.",
            f"It must run the words that follow it, which begin with {_PYTHON}, and wait for them: "
            "no -d, and --entrypoint '' where the image has one.",
            last,
        )

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
            variables = msgspec.convert(json.loads(await reader.readline()), Variables)
            if self._server and not self._line:  # a launcher may start several tasks
                self._line = reader, writer
                writer.write(json.dumps(self._launch(variables)).encode() + b"\n")
                return
        writer.close()
