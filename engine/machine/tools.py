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
_MAX_FALSE_STARTS = 50


@dataclass(frozen=True)
class ProgramResult:
    output: str
    failure: str | None = None  # in a line, the program's own where it gave one; no secrets


def ask(command: Sequence[str], seconds: float) -> ProgramResult:
    """Never raises. What was printed before a failure is kept."""
    with contextlib.ExitStack() as stack:
        try:  # files, since a pipe stays open for as long as any grandchild lives
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2)]
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=files[0],
                stderr=files[1],
                start_new_session=True,
            )
        except OSError as error:
            return ProgramResult("", f"it could not be run: {error.strerror}")
        status = _wait(process, seconds)
        for file in files:
            file.seek(0)
        output, errors = (file.read(MAX_OUTPUT_BYTES).decode(errors="replace") for file in files)
    if status is None:
        return ProgramResult(output, f"it gave no answer in {seconds:g} s")
    if status:
        last = hide_secrets(errors.strip().rpartition("\n")[2].strip()[:300])
        return ProgramResult(output, last or f"it ended with status {status}")
    return ProgramResult(output)


def json_in(output: str) -> object:
    """The first JSON document that starts a line: tools print warnings before it. Else None."""
    for start in list(_JSON_START.finditer(output))[:_MAX_FALSE_STARTS]:
        with contextlib.suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(output, start.start())[0]
    return None


def dig(value: object, *path: str | int) -> object:
    """What lies at that path in another program's JSON, which may have any shape. Else None."""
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
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
                process.wait(1)
