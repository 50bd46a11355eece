"""Puts an export in its place whole, or not at all."""

import gzip
import io
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.export.source import header_of
from specview.sessions.text.files import replacing


def refuse_overwriting(source: Path, target: Path) -> None:
    if source.exists() and target.exists() and source.samefile(target):
        raise UsageError(f"{target} is the file being exported.", "Give -o another name.")
    header = header_of(target)
    if header and header.specview:  # other JSON can also be read as a header, but has no version
        raise UsageError(
            f"{target} is a recording, and an export never replaces one.",
            "Give -o another name, or remove that file.",
        )


def write_to(stream: IO[bytes] | gzip.GzipFile, chunks: Iterable[str]) -> None:
    for chunk in chunks:
        stream.write(chunk.encode(errors="replace"))


def keep_as_private(descriptor: int, source: os.stat_result) -> None:
    """Takes from an open file each permission that its source does not give."""
    target = os.fstat(descriptor)
    if not stat.S_ISREG(target.st_mode):
        return
    allowed = source.st_mode | stat.S_IRWXU
    if target.st_gid != source.st_gid:
        # To the source, the members of this other group are just anybody.
        allowed = (allowed & ~stat.S_IRWXG) | (allowed & stat.S_IRWXO) << 3
    # A source that is merely read-only is no reason to stop a group from editing the export.
    allowed |= (allowed & (stat.S_IRGRP | stat.S_IROTH)) >> 1
    mode = stat.S_IMODE(target.st_mode)
    if mode & ~allowed & 0o777:
        os.fchmod(descriptor, mode & allowed)


def write_to_stdout(chunks: Iterable[str], source: os.stat_result) -> None:
    """The shell makes the file of `> page.html` readable by all, so that is narrowed too."""
    try:
        keep_as_private(sys.stdout.fileno(), source)
    except io.UnsupportedOperation:
        pass  # it is no file
    except OSError as error:
        raise SpecviewError(
            f"Cannot make the output as private as its source: {error.strerror}.",
            "Give -o a file of your own.",
        ) from error
    write_to(sys.stdout.buffer, chunks)


def save(path: Path, chunks: Iterable[str], source: os.stat_result | None = None) -> None:
    """Writes a file that is never more readable than `source`, gzipped if its name ends in .gz."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be renamed over
            with path.open("wb") as stream:
                write_to(stream, chunks)
        else:
            _replace(path, chunks, source)
    except OSError as error:
        raise SpecviewError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Give -o a file in a folder that exists, has space and is yours to write.",
        ) from error


def _replace(path: Path, chunks: Iterable[str], source: os.stat_result | None) -> None:
    is_private = source is not None and not source.st_mode & (stat.S_IRGRP | stat.S_IROTH)
    with replacing(Path(os.path.realpath(path)), 0o600 if is_private else 0o666) as stream:
        if source:
            keep_as_private(stream.fileno(), source)
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", fileobj=stream, mtime=0) as packed:
                write_to(packed, chunks)
        else:
            write_to(stream, chunks)
