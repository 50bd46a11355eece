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
_LOG_LINES_QUOTED = 8
_PYTHON = "python3"
_SHARE = "Share the folder at its own path, as in `-v {folder}:{folder}`."
# A sign in the launcher's output, its cause, and the next step. The first that matches wins.
_CAUSES = (
    (
        ("a terminal is required", "a password is required"),
        "sudo asks for a password, and a launch has no terminal.",
        "Let sudo run this command without one, or run specview itself under sudo.",
    ),
    (
        ("not a TTY",),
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
    """Sends the command and its variables by a socket, so no secret is on disk or in the prefix."""

    def __init__(
        self,
        prefix: str,
        folder: Path,
        get_command: Callable[[Variables], tuple[list[str], Variables]],
    ) -> None:
        """`get_command` takes the variables inside, and returns the command and those to add."""
        script = f'{prefix.replace("{folder}", str(folder))} "$@"'
        self.command = ["sh", "-c", script, "launcher", _PYTHON, "-I", str(folder / guard.SCRIPT)]
        self._folder = folder
        self._get_command = get_command
        self._server: asyncio.Server | None = None
        self._lifeline: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    @property
    def was_reached(self) -> bool:
        return self._lifeline is not None

    async def open(self) -> None:
        shutil.copyfile(guard.__file__, self._folder / guard.SCRIPT)
        path = self._folder / guard.LIFELINE
        self._server = await asyncio.start_unix_server(
            self._answer, path, limit=_MAX_VARIABLES_BYTES
        )

    async def release(self) -> None:
        """Returns once the guard behind the launcher has ended every process of vLLM."""
        if self._server:
            self._server.close()
            self._server = None
        if self._lifeline:
            reader, writer = self._lifeline
            with contextlib.suppress(OSError):  # TimeoutError is an OSError
                writer.write_eof()
                await asyncio.wait_for(reader.read(), guard.GIVE_UP_SECONDS)
            writer.close()

    def failure(self, log: Sequence[str], status: int | None) -> SpecviewError | None:
        """Explains what the launcher did wrong. Returns None if it ran vLLM as it was told to."""
        whole_log = "\n".join(log)
        log_tail = "\n".join(log[-_LOG_LINES_QUOTED:])
        if self.was_reached:
            if guard.CANNOT_RUN not in whole_log:
                return None
            message = "Behind the launcher, vLLM's program cannot be run."
            return SpecviewError(
                message, "Give the path that it has there as --vllm PATH.", log_tail
            )
        for signs, message, next_step in _CAUSES:
            if any(sign in whole_log for sign in signs):
                return SpecviewError(message, next_step, log_tail)
        ended = "" if status is None else f", and ended with status {status}"
        return SpecviewError(
            f"The launcher did not run specview's command{ended}.",
            f"It must run the words that follow it, which begin with {_PYTHON}, and wait for them: "
            "no -d, and --entrypoint '' where the image has one.",
            log_tail,
        )

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
            variables = msgspec.convert(json.loads(await reader.readline()), Variables)
            if self._server and not self._lifeline:  # a launcher may start several tasks
                self._lifeline = reader, writer
                writer.write(json.dumps(self._get_command(variables)).encode() + b"\n")
                return
        writer.close()
