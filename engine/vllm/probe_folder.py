"""The folder that puts the probe into a vLLM, and in which specview listens for it."""

import functools
import hashlib
import importlib.metadata
import shutil
from pathlib import Path

from specview.engine.vllm import probe
from specview.engine.vllm.probe.messages import PACKAGE

_ENTRY_POINTS = f"[vllm.general_plugins]\n{PACKAGE} = {PACKAGE}.plugin:install\n"


@functools.cache
def _sources() -> dict[str, bytes]:
    files = sorted(Path(probe.__file__).parent.glob("*.py"))
    return {file.name: file.read_bytes() for file in files}


@functools.cache
def release() -> str:
    """With a digest of the probe's code, which tells two builds of one version apart."""
    digest = hashlib.sha256(b"".join(_sources().values())).hexdigest()
    return f"{importlib.metadata.version('specview').partition('+')[0]}+{digest[:8]}"


def holds_probe(folder: Path) -> bool:
    return (folder / PACKAGE / "plugin.py").is_file()


def write_probe(folder: Path) -> None:
    """Replaces any earlier one. The folder must hold nothing else that Python could import."""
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
