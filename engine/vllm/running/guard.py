"""guard.py FOLDER COMMAND...: runs COMMAND, and leaves nothing of it when it or specview dies.

vLLM's engine core outlives a killed parent, and keeps the GPU's memory. So this runs in a session
of its own, with a pipe as standard input that only specview holds. Closing that pipe is also the
ordinary way to stop. FOLDER is removed at the end.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

GRACE_SECONDS = 3
GIVE_UP_SECONDS = 60  # a process stuck in the driver cannot be killed
GROUP_FILE = "group"
_PR_SET_CHILD_SUBREAPER = 36


def has_members(server: subprocess.Popen[bytes], signal_number: int) -> bool:
    if server.poll() is not None:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    try:
        os.killpg(server.pid, signal_number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def guard(folder: Path, command: list[str]) -> int:
    if sys.platform == "linux":  # a container may have no init to reap vLLM's orphans
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"OSError: cannot run {command[0]}: {error.strerror}", flush=True)
        return 126
    with contextlib.suppress(OSError):
        (folder / GROUP_FILE).write_text(str(server.pid))
    while server.poll() is None and not signals and not select.select([0], [], [], 0.25)[0]:
        pass
    has_members(server, signal.SIGTERM)  # first, so that vLLM has a chance to clean up
    started = time.monotonic()
    while (waited := time.monotonic() - started) < GIVE_UP_SECONDS:
        if not has_members(server, signal.SIGKILL if waited > GRACE_SECONDS else 0):
            break
        time.sleep(0.05)
    status = server.poll() or 0
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    try:
        sys.exit(guard(Path(sys.argv[1]), sys.argv[2:]))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
