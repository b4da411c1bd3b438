"""Rows from Parquet and Arrow. Imported only for such a file, because pyarrow is slow to load."""

from collections.abc import Iterator

import pyarrow
import pyarrow.parquet

from ade.data.readers.files import DataFile
from ade.data.readers.rows import BadRow, Row, excerpt, make_row
from ade.errors import InputError

BATCH_ROWS = 256


def read_columnar(file: DataFile) -> Iterator[Row | BadRow]:
    number, kind = 0, "Parquet" if file.head().startswith(b"PAR1") else "Arrow"
    try:
        for batch in _batches(file, kind):
            names = batch.schema.names
            if twice := [name for name in names if names.count(name) > 1]:
                raise InputError(f"{file.name}: two columns are named {excerpt(twice[0])}. Rename one.")
            for record in _with_short_floats(batch).to_pylist(maps_as_pydicts="strict"):
                number += 1
                yield make_row(file.name, f"row {number}", record)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise InputError(
            f"{file.name}, row {number + 1}: the {kind} data is cut off or damaged ({str(error).strip()!r}). "
            "Copy or write the file again."
        ) from error


def _batches(file: DataFile, kind: str) -> Iterator[pyarrow.RecordBatch]:
    with file.open() as stream:
        if kind == "Parquet":
            yield from pyarrow.parquet.ParquetFile(stream).iter_batches(BATCH_ROWS, use_threads=False)
        elif file.head().startswith(b"ARROW1"):
            yield from pyarrow.ipc.open_file(stream).read_all().to_batches(BATCH_ROWS)
        else:
            yield from pyarrow.ipc.open_stream(stream)


def _with_short_floats(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    """Widened directly, a 32-bit 0.1 becomes 0.10000000149; by way of its shortest text it stays 0.1."""
    columns = [
        column.cast(pyarrow.string()).cast(pyarrow.float64()) if column.type == pyarrow.float32() else column
        for column in batch.columns
    ]
    return pyarrow.RecordBatch.from_arrays(columns, names=batch.schema.names)
