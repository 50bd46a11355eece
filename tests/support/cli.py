"""Runs the command line as a user would."""

import re
import subprocess
import sys
from pathlib import Path

from specview import engine, inspector, sessions

SPECVIEW = [sys.executable, "-m", "specview.inspector"]

_OUR_FOLDERS = [
    Path(package.__file__).resolve().parent for package in (engine, inspector, sessions)
]
_PROBE = _OUR_FOLDERS[0] / "vllm" / "probe"  # it runs inside vLLM, so vLLM's tracebacks name it
_HEADING = "Traceback (most recent call last)"
_FRAME = re.compile(r'File "([^"]+)", line \d+')


def own_traceback(output):
    """Returns the first traceback that is specview's own, or "". vLLM's may be quoted."""
    for traceback in output.split(_HEADING)[1:]:
        files = [Path(name).resolve() for name in _FRAME.findall(traceback)]
        ours = any(_is_ours(file) for file in files)
        through_vllm = any("vllm" in file.parts for file in files)
        if ours or (files and not through_vllm):
            return _HEADING + traceback
    return ""


def _is_ours(file):
    if file.is_relative_to(_PROBE):
        return False
    return any(file.is_relative_to(folder) for folder in _OUR_FOLDERS)


def specview(*arguments, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    command = [*SPECVIEW, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert not own_traceback(done.stderr), done.stderr
    return done
