"""Runs vLLM, and kills all of its processes when it or specview dies.

vLLM's engine core outlives a killed parent, and keeps the GPU's memory. So this guard watches a
connection, the lifeline, whose other end only specview holds. Closing it is also the ordinary way
to stop vLLM.

    guard.py FOLDER COMMAND...    the lifeline is standard input; FOLDER is removed at the end
    FOLDER/guard.py               behind a launcher; the lifeline is a socket, which gives COMMAND

The second runs on a container's Python, so this needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

GRACE_SECONDS = 3
LAUNCHER_GRACE_SECONDS = 15  # the guard behind it must have the time to finish first
GIVE_UP_SECONDS = 60  # a process stuck in the driver cannot be killed
# The files in the private folder
GROUP_FILE = "group"
SCRIPT = "guard.py"
LIFELINE = "guard.sock"
API = "api.sock"

CANNOT_RUN = "OSError: cannot run"
_PR_SET_CHILD_SUBREAPER = 36


def signal_group(server: subprocess.Popen[bytes], signal_number: int) -> bool:
    """Signals the server's process group, and returns whether any process is left in it."""
    if server.poll() is not None:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    try:
        os.killpg(server.pid, signal_number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def guard(
    command: list[str], lifeline: int, grace: float, on_start: Callable[[int], object]
) -> int:
    """Runs the command until it or the lifeline ends, and returns its exit status.

    `on_start` is given the command's process id, and is retried until it raises no OSError.
    """
    if sys.platform == "linux":  # a container may have no init to reap vLLM's orphans
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"{CANNOT_RUN} {command[0]}: {error.strerror}", flush=True)
        return 126
    start_handled = False
    while server.poll() is None and not signals:
        with contextlib.suppress(OSError):
            if not start_handled:
                on_start(server.pid)
                start_handled = True
        if select.select([lifeline], [], [], 0.25)[0]:
            break
    signal_group(server, signal.SIGTERM)  # first, so that vLLM has a chance to clean up
    started = time.monotonic()
    while (waited := time.monotonic() - started) < GIVE_UP_SECONDS:
        signal_number = signal.SIGKILL if waited > grace else 0  # 0 only checks
        if not signal_group(server, signal_number):
            break
        time.sleep(0.05)
    status = server.poll() or 0
    return 128 - status if status < 0 else status  # a signal's number is added, as by a shell


def beside_specview(folder: Path, command: list[str]) -> int:
    grace = LAUNCHER_GRACE_SECONDS if (folder / SCRIPT).exists() else GRACE_SECONDS
    try:
        return guard(command, 0, grace, lambda group: (folder / GROUP_FILE).write_text(str(group)))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def behind_a_launcher(folder: Path) -> int:
    """Sends specview the variables here, and runs the command that it replies with."""
    with socket.socket(socket.AF_UNIX) as lifeline, lifeline.makefile("rb") as answer:
        try:
            lifeline.connect(str(folder / LIFELINE))
            lifeline.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
            command, variables = json.loads(answer.readline())
        except (OSError, ValueError) as error:
            print(f"specview cannot be reached through {folder / LIFELINE}: {error}", flush=True)
            return 125
        os.environ.update(variables)
        # In a container vLLM's socket is root's. The folder keeps other users away from it.
        api = folder / API
        return guard(command, lifeline.fileno(), GRACE_SECONDS, lambda _: api.chmod(0o666))


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(beside_specview(Path(sys.argv[1]), sys.argv[2:]))
    sys.exit(behind_a_launcher(Path(__file__).parent))
