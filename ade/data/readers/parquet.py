"""Rows from Parquet. Imported only for such a file, because pyarrow is slow to load."""

from collections.abc import Iterator

import pyarrow
import pyarrow.parquet

from ade.data.readers.files import DataFile
from ade.data.readers.rows import Row, bad_input, make_row
from ade.errors import InputError

BATCH_ROWS = 256


def read_parquet(file: DataFile) -> Iterator[Row]:
    number = 0
    try:
        with file.open() as stream, pyarrow.parquet.ParquetFile(stream) as parquet:
            names = parquet.schema_arrow.names
            for name in names:
                if names.count(name) > 1:
                    raise bad_input(file.name, "schema", "two columns have this name. Rename one.", name)
            for batch in parquet.iter_batches(BATCH_ROWS, use_threads=False):
                for record in _with_short_floats(batch).to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    yield make_row(file.name, f"row {number}", record)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise InputError(
            f"{file.name}, row {number + 1}: the Parquet data is cut off or damaged ({str(error).strip()!r}). "
            "Copy or write the file again."
        ) from error


def _with_short_floats(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    """Widened directly, a 32-bit 0.1 becomes 0.10000000149; by way of its shortest text it stays 0.1."""
    columns = [
        column.cast(pyarrow.string()).cast(pyarrow.float64()) if column.type == pyarrow.float32() else column
        for column in batch.columns
    ]
    return pyarrow.RecordBatch.from_arrays(columns, names=batch.schema.names)
