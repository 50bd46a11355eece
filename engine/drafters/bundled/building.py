"""Completes a bundled drafter into a checkpoint folder in the cache.

The package leaves out what the target already has. Adding it needs no torch, since beside a vLLM
in another environment there may be none.
"""

import json
import lzma
import shutil
import struct
import tempfile
from pathlib import Path
from typing import Any

from specview.engine.drafters.bundled import HERE, TARGET, folder
from specview.engine.machine.download import ModelFiles, Report
from specview.sessions.errors import SpecviewError

_TARGET_FILES = (
    "model.safetensors",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
_HEADER_BYTES = 248  # with the 8 bytes that give its length, the rows start aligned at 256


def build(method: str, report: Report) -> Path:
    """Returns the drafter's folder, and builds it if need be. That may download the target."""
    built = folder(method)
    if (built / "model.safetensors").exists():  # for MTP this is a link, and False if it dangles
        return built
    target = ModelFiles(TARGET, report)
    target.download_weights()
    try:
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
            unfinished = Path(scratch, method)
            _write(method, target.folder, unfinished)
            if not (built / "model.safetensors").exists():  # another process may have been quicker
                shutil.rmtree(built, ignore_errors=True)
                unfinished.rename(built)
    except OSError as error:
        raise SpecviewError(
            f"Cannot write the bundled drafter to {built}: {error.strerror or error}.",
            "Make room, or point XDG_CACHE_HOME at another folder.",
        ) from error
    return built


def _write(method: str, target: Path, into: Path) -> None:
    into.mkdir()
    shutil.copyfile(HERE / f"{method}.json", into / "config.json")
    weights = lzma.decompress((HERE / f"{method}.safetensors.xz").read_bytes())
    if method == "mtp":
        (into / "mtp.safetensors").write_bytes(weights)
        for name in _TARGET_FILES:
            (into / name).symlink_to((target / name).resolve())
    else:
        (into / "model.safetensors").write_bytes(weights)
        (into / "head.safetensors").write_bytes(_output_head(into, target))


def _output_head(drafter: Path, target: Path) -> bytes:
    """The target's own rows for the tokens of the drafter's vocabulary, as a safetensors file."""
    _, offsets = _tensor(drafter / "model.safetensors", "d2t")
    entry, table = _tensor(target / "model.safetensors", "model.embed_tokens.weight")
    row_bytes = len(table) // entry["shape"][0]
    # d2t holds, for each draft token id, the offset to the target's id of the same token.
    tokens = [row + offset for row, (offset,) in enumerate(struct.iter_unpack("<q", offsets))]
    rows = b"".join(table[token * row_bytes : (token + 1) * row_bytes] for token in tokens)
    entry |= {"shape": [len(tokens), entry["shape"][1]], "data_offsets": [0, len(rows)]}
    header = json.dumps({"lm_head.weight": entry}).encode().ljust(_HEADER_BYTES)
    return struct.pack("<Q", len(header)) + header + rows


def _tensor(path: Path, name: str) -> tuple[dict[str, Any], bytes]:
    """A tensor's header entry and bytes. The file is a header length, a JSON header, and data."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        entry = json.loads(file.read(length))[name]
        start, end = entry["data_offsets"]
        file.seek(8 + length + start)
        return entry, file.read(end - start)
