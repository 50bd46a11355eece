"""Asks another program a question, within a time limit."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from specview.sessions.store.redact import hide_secrets

MAX_OUTPUT_BYTES = 4 << 20
_JSON_START = re.compile(r"^[\[{]", re.MULTILINE)
_MAX_FALSE_STARTS = 50  # lines such as "[WARNING] ...", which only start like JSON
_MAX_FAILURE_CHARACTERS = 300


@dataclass(frozen=True)
class ProgramResult:
    output: str
    failure: str | None = None  # one line without secrets, from the program's stderr if it can be


def ask(command: Sequence[str], seconds: float) -> ProgramResult:
    """Runs a command, and never raises. What it printed before a failure is kept."""
    with contextlib.ExitStack() as stack:
        try:
            # These are files, since a pipe stays open for as long as any grandchild lives.
            stdout = stack.enter_context(tempfile.TemporaryFile())
            stderr = stack.enter_context(tempfile.TemporaryFile())
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            return ProgramResult("", f"it could not be run: {error.strerror}")
        status = _wait(process, seconds)
        stdout.seek(0)
        stderr.seek(0)
        output = stdout.read(MAX_OUTPUT_BYTES).decode(errors="replace")
        errors = stderr.read(MAX_OUTPUT_BYTES).decode(errors="replace")
    if status is None:
        return ProgramResult(output, f"it gave no answer in {seconds:g} s")
    if status:
        last_line = errors.strip().rpartition("\n")[2].strip()
        failure = hide_secrets(last_line[:_MAX_FAILURE_CHARACTERS])
        return ProgramResult(output, failure or f"it ended with status {status}")
    return ProgramResult(output)


def json_in(output: str) -> object:
    """The first JSON document that starts a line, or None. Tools print warnings before it."""
    for start in list(_JSON_START.finditer(output))[:_MAX_FALSE_STARTS]:
        with contextlib.suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(output, start.start())[0]
    return None


def dig(value: object, *path: str | int) -> object:
    """The value at a path in another program's JSON, which may have any shape; None if absent."""
    for step in path:
        if isinstance(value, list):
            value = dict(enumerate(value))
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            # A process that is stuck in the driver outlives even this signal.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                if os.name == "posix":
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
                process.wait(1)
