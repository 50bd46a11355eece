"""The four tiny drafters that ship with specview; docs/builtin-engine.md describes them."""

import json
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from specview.sessions.errors import UsageError
from specview.sessions.model.settings import Drafting

NAME = "bundled"  # as --drafter takes it
TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
HERE = Path(__file__).parent
DRAFTINGS = {
    method: Drafting(method, NAME, k)
    for method, k in (("eagle3", 2), ("mtp", 2), ("dflash", 3), ("dspark", 3))
}


def drafts_for(target: str) -> bool:
    return target.lower() == TARGET.lower()


def drafting_like(drafting: Drafting) -> Drafting | None:
    """The bundled drafter that this setting names, at its default k; None if it names another."""
    return DRAFTINGS.get(drafting.method or "") if drafting.drafter == NAME else None


def unless_bundled(drafting: Drafting) -> str | None:
    """The setting's drafter as a folder or hub id; None if it is a bundled one."""
    return None if drafting.drafter == NAME else drafting.drafter


def check(drafting: Drafting, target: str) -> None:
    """Refuses the bundled drafter for a method or a target that has none."""
    if drafting.drafter != NAME:
        return
    if drafting.method and drafting.method not in DRAFTINGS:
        message = f"There is no bundled drafter for {drafting.method}, only {', '.join(DRAFTINGS)}."
        raise UsageError(message, working_pair("eagle3"))
    if not drafts_for(target):
        message = f"The bundled drafters were trained for {TARGET}, and cannot draft for {target}."
        raise UsageError(message, working_pair(drafting.method or "eagle3"))


def working_pair(method: str) -> str:
    return f"This pair works: {TARGET} --method {method} --drafter {NAME}"


def config(method: str) -> dict[str, Any]:
    return dict(json.loads((HERE / f"{method}.json").read_bytes()))


def folder(method: str) -> Path:
    """The cache folder where building.py puts this method's complete checkpoint."""
    name = f"{Path(TARGET).name}-{method}-{_checksum(method):08x}"
    return platformdirs.user_cache_path("specview") / "drafters" / name


def drafter_for_vllm(drafting: Drafting) -> str | None:
    """The drafter to name to vLLM. The bundled MTP head has none: it is inside the target."""
    if not drafting_like(drafting):
        return drafting.drafter
    if drafting.method == "mtp":
        return None
    return str(folder(drafting.method or ""))


def relabelled_target(drafting: Drafting) -> str | None:
    """The folder that vLLM must serve in the target's place: its weights plus the bundled MTP head.

    None for every other drafter.
    """
    if drafting_like(drafting) and drafting.method == "mtp":
        return str(folder("mtp"))
    return None


@cache
def _checksum(method: str) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(HERE.glob(f"{method}.*"))))
