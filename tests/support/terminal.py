"""Runs specview in a real pseudo-terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time

from specview.sessions.text.escapes import strip_colours
from tests.support.cli import SPECVIEW, own_traceback

ENTER_FULL_SCREEN, LEAVE_FULL_SCREEN = b"\x1b[?1049h", b"\x1b[?1049l"


class Terminal:
    def __init__(self, *arguments, env=None, size=(140, 45), program=SPECVIEW, sighup=True):
        self.output = b""
        self._ours, self._theirs = os.openpty()
        self.resize(*size)
        self._modes = termios.tcgetattr(self._ours)
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)],
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
            env=os.environ | {"TERM": "xterm-256color"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: sighup and fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    @property
    def text(self):
        return strip_colours(self.output.decode(errors="replace"))

    @property
    def restored(self):
        left = self.output.rfind(LEAVE_FULL_SCREEN) > self.output.rfind(ENTER_FULL_SCREEN)
        return left and termios.tcgetattr(self._ours) == self._modes

    def resize(self, columns, rows):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def read(self, seconds):
        if self._ours is None:
            time.sleep(seconds)
            return b""
        ready = select.select([self._ours], [], [], seconds)[0]
        chunk = os.read(self._ours, 1 << 16) if ready else b""
        self.output += chunk
        return chunk

    def wait_for(self, text, timeout=120):
        deadline = time.monotonic() + timeout
        while text not in self.text:
            over = not self.read(0.02) and self.process.poll() is not None
            assert not over and time.monotonic() < deadline, f"no {text!r} in:\n{self.text[-3000:]}"

    def wait_for_exit(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self.read(0.02) or self.process.poll() is None:
            assert time.monotonic() < deadline, self.text[-3000:]
        assert not own_traceback(self.text), self.text[-3000:]
        return self.process.returncode

    def hang_up(self):
        """As when the terminal's window is closed."""
        if self._ours is not None:
            os.close(self._ours)
            os.close(self._theirs)
            self._ours = None
