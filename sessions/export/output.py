"""Puts an export in its place whole, or not at all."""

import gzip
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.export.document import header_of
from specview.sessions.textfile import replacing


def refuse_overwriting(source: Path, target: Path) -> None:
    if source.exists() and target.exists() and source.samefile(target):
        raise UsageError(f"{target} is the file being exported.", "Give -o another name.")
    if (header := header_of(target)) and header.specview:  # a lone brace also opens as one
        raise UsageError(
            f"{target} is a recording, and an export never replaces one.",
            "Give -o another name, or remove that file.",
        )


def write_to(stream: IO[bytes] | gzip.GzipFile, chunks: Iterable[str]) -> None:
    for chunk in chunks:
        stream.write(chunk.encode(errors="replace"))


def save(path: Path, chunks: Iterable[str]) -> None:
    """Gzipped where the name ends in .gz."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be renamed over
            with path.open("wb") as stream:
                write_to(stream, chunks)
        else:
            _replace(Path(os.path.realpath(path)), chunks, gzipped=path.suffix.lower() == ".gz")
    except OSError as error:
        raise SpecviewError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Give -o a file in a folder that exists, has space and is yours to write.",
        ) from error


def _replace(path: Path, chunks: Iterable[str], *, gzipped: bool) -> None:
    with replacing(path) as stream:
        if gzipped:
            with gzip.GzipFile("", "wb", fileobj=stream, mtime=0) as packed:
                write_to(packed, chunks)
        else:
            write_to(stream, chunks)
