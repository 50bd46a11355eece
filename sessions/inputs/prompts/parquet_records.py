"""Reads Parquet, in which the hub keeps its data sets."""

from collections.abc import Iterator
from typing import Any

from specview.sessions.inputs.prompts.records import BadRecord, Record

MAGIC = b"PAR1"
_ROWS_AT_ONCE = 1024


def parquet_records(content: bytes, max_bytes: int) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        next_step = "Install it with `pip install pyarrow`: specview's `parquet` extra."
        raise BadRecord(0, "reading a Parquet file needs pyarrow", next_step) from None
    row = 0
    unpacked_bytes = 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
            unpacked_bytes += batch.nbytes
            if unpacked_bytes > max_bytes:
                raise BadRecord(row + 1, "unpacked, the file is too large", "Pass a part of it.")
            for value in batch.to_pylist():
                row += 1
                yield Record(row, {key: _without_nulls(item) for key, item in value.items()})
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        cause = "the Parquet file is cut or damaged"
        where = row + 1 if row else 0  # 0 blames the whole file
        raise BadRecord(where, cause, "Download it again.") from None


def _without_nulls(value: Any) -> Any:
    """The value without nulls. Parquet gives each object the keys of all others in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
