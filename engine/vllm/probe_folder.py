"""The folder that puts the probe into a vLLM, and in which specview listens for it."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from specview.engine.vllm import probe
from specview.engine.vllm.probe.messages import PACKAGE
from specview.sessions import __version__
from specview.sessions.errors import SpecviewError, UsageError

_ENTRY_POINTS = f"[vllm.general_plugins]\n{PACKAGE} = {PACKAGE}.plugin:install\n"


@functools.cache
def _sources() -> dict[str, bytes]:
    files = sorted(Path(probe.__file__).parent.glob("*.py"))
    return {file.name: file.read_bytes() for file in files}


@functools.cache
def release() -> str:
    """Returns the version with a digest of the probe's code, which tells two builds apart."""
    digest = hashlib.sha256(b"".join(_sources().values())).hexdigest()
    return f"{__version__}+{digest[:8]}"


def prepare(name: str) -> Path:
    """Writes the probe into a folder that the user names, which only they can then enter."""
    folder = Path(os.path.abspath(os.path.expanduser(name)))
    if not name or os.pathsep in str(folder) or not str(folder).isprintable():
        raise UsageError(
            f"{name!r} cannot be put on PYTHONPATH.", "Name a folder with no colon in its path."
        )
    try:
        if folder.exists() and not _holds_probe(folder) and any(folder.iterdir()):
            raise UsageError(
                f"{folder} holds other files, which vLLM could then import.",
                f"Name a new folder, such as {folder / 'specview-probe'}.",
            )
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        write_probe(folder)
    except OSError as error:
        message = f"Cannot write the probe to {folder}: {error.strerror}."
        raise SpecviewError(message, "Name a folder of your own.") from None
    return folder


@contextlib.contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Locks the folder for this specview. The lock goes with the process, however it ends."""
    if os.path.isdir(folder) and os.geteuid() not in (0, folder.stat().st_uid):
        raise SpecviewError(
            f"{folder} belongs to another user.", "Attach as its owner, or as root."
        )
    if not _holds_probe(folder):
        raise SpecviewError(
            f"There is no probe in {folder}.",
            f"Run `specview probe {folder}`, and start the server as it says.",
        )
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another specview is attached through {folder}."
            raise SpecviewError(message, "Quit that one, or attach without --probe.") from None
        yield
    finally:
        os.close(descriptor)


def _holds_probe(folder: Path) -> bool:
    return os.path.isfile(folder / PACKAGE / "plugin.py")


def write_probe(folder: Path) -> None:
    """Replaces any earlier probe. The folder must hold nothing else that Python could import."""
    for old in (folder / PACKAGE, *folder.glob(f"{PACKAGE}-*.dist-info")):
        if old.exists():
            shutil.rmtree(old)
    # Ours, so that we can remove what a container's root user writes there.
    (folder / PACKAGE / "__pycache__").mkdir(parents=True)
    for name, source in _sources().items():
        (folder / PACKAGE / name).write_bytes(source)
    info = folder / f"{PACKAGE}-{release()}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {release()}\n"
    )
    (info / "entry_points.txt").write_text(_ENTRY_POINTS)
