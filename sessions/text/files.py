"""Opens files as people save them (gzipped, UTF-16), and replaces a file whole."""

import codecs
import gzip
import io
import json
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from specview.sessions.errors import SpecviewError

BLOCK_BYTES = 1 << 20
_ENCODINGS_WITH_BOM = ("utf-8-sig", "utf-16", "utf-32")
_UNMEASURED_BYTES = 16 << 20  # past this, a file's size is checked before more of it is held


class TextFile:
    """A file that may be gzipped, read in blocks.

    Reading again after the end gives what was appended since.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.encoding = encoding
        self.cut_short = False  # a gzip stream that ends early or is damaged
        self._decoder: codecs.IncrementalDecoder | None = None
        try:
            self._file = path.open("rb")
            gzipped = self._file.peek(2)[:2] == b"\x1f\x8b"
        except OSError as error:
            raise _unreadable(path, error) from error
        self._stream: io.BufferedIOBase = self._file
        if gzipped:
            self._stream = gzip.GzipFile(fileobj=self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def blocks(self) -> Iterator[bytes]:
        """Yields the content in UTF-8, without a BOM. UTF-8 passes unchecked, damage too."""
        for block in self.raw_blocks():
            if self._decoder is None:
                self.encoding = encoding_of(block, self.encoding)
                self._decoder = codecs.getincrementaldecoder(self.encoding)("replace")
            try:
                yield block if self.encoding == "utf-8" else self._decoder.decode(block).encode()
            except UnicodeError as error:
                message = f"{self.path} cannot be read as {self.encoding}: {error}."
                raise SpecviewError(message, "Leave out --encoding, or name another.") from None

    def raw_blocks(self) -> Iterator[bytes]:
        try:
            while not self.cut_short and (block := self._stream.read1(BLOCK_BYTES)):
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.cut_short = True
        except OSError as error:
            raise _unreadable(self.path, error) from error


def encoding_of(content: bytes, named: str | None = None) -> str:
    """Names the codec: by a byte-order mark, else as the user did, else by the first bytes."""
    # NULs say nothing: a log that was emptied under its writer starts with them.
    detected = json.detect_encoding(content) if any(content[:4]) else "utf-8"
    if named and detected not in _ENCODINGS_WITH_BOM:
        return named
    return detected


def join_blocks(path: Path, blocks: Iterable[bytes], max_bytes: int, next_step: str) -> bytes:
    """The blocks of the file at `path` as one, unless it holds more than `max_bytes`."""
    message = f"{path} holds more than {max_bytes >> 20} MB, the limit for such a file."
    content = io.BytesIO()
    can_measure = path.is_file()  # a pipe can be read only once
    for block in blocks:
        content.write(block)
        if content.tell() > max_bytes:
            raise SpecviewError(message, next_step)
        if can_measure and content.tell() > _UNMEASURED_BYTES:
            can_measure = False
            if _holds_more_than(path, max_bytes):
                raise SpecviewError(message, next_step)
    return content.getvalue()


def _holds_more_than(path: Path, max_bytes: int) -> bool:
    """Reads the file only to count it, since a gzip file states just its last part's size."""
    size = 0
    with TextFile(path) as file:
        for block in file.raw_blocks():
            size += len(block)
            if size > max_bytes:
                return True
    return False


def read_bytes(path: Path, max_bytes: int) -> bytes:
    with TextFile(path) as file:
        content = join_blocks(path, file.raw_blocks(), max_bytes, "Pass a part of it.")
    if file.cut_short:
        raise SpecviewError(f"{path} is a cut or damaged gzip file.", "Copy it again.")
    return content


def decode(content: bytes) -> str:
    """Decodes text in which a wrong character changes no figure. Bad bytes are replaced."""
    return content.decode(encoding_of(content), "replace")


def decode_exactly(
    path: Path, content: bytes, encoding: str | None = None, next_step: str = "Save it as UTF-8."
) -> str:
    """Decodes text that a model or a command will get. Any bad byte is an error."""
    codec = encoding_of(content, encoding)
    try:
        return content.decode(codec)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(codec, "replace").count("\n") + 1
        name = codec.upper().removesuffix("-SIG")
        raise SpecviewError(f"{path}, line {line}: this is not {name} text.", next_step) from None


def _unreadable(path: Path, error: OSError) -> SpecviewError:
    return SpecviewError(
        f"Cannot read {path}: {error.strerror or error}.", "Check the path and its permissions."
    )


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Writes a file so that a full disk or a crash leaves the old one whole.

    An existing file keeps its permissions, and a new one gets `mode`.
    """
    unfinished = path.with_name(f".specview-{secrets.token_hex(6)}.part")
    try:
        unfinished.touch(mode, exist_ok=False)
        with unfinished.open("wb") as stream:
            if path.exists():
                unfinished.chmod(path.stat().st_mode & 0o777)
            yield stream
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
