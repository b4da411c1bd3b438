import csv
import gzip
import io
import json

import pyarrow.parquet
import pytest


def encoded(records, name):
    suffix = name.removesuffix(".gz").removesuffix(".zst").rpartition(".")[2]
    if suffix == "parquet":
        buffer = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), buffer)
        return buffer.getvalue()
    if suffix == "arrow":
        buffer, table = io.BytesIO(), pyarrow.Table.from_pylist(records)
        with pyarrow.ipc.new_stream(buffer, table.schema) as stream:
            stream.write_table(table)
        return buffer.getvalue()
    if suffix == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    if suffix == "json":
        return json.dumps(records, indent=1).encode()
    text = io.StringIO()
    writer = csv.DictWriter(text, records[0], delimiter="," if suffix == "csv" else "\t")
    writer.writeheader()
    for record in records:
        writer.writerow({key: json.dumps(cell) if isinstance(cell, list) else cell for key, cell in record.items()})
    return text.getvalue().encode()


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes bytes, text, or records in the format that the name says, and returns the path."""

    def write(name, content):
        if isinstance(content, list):
            content = encoded(content, name)
        if isinstance(content, str):
            content = content.encode()
        path = tmp_path_factory.mktemp("data") / name
        content = pyarrow.compress(content, "zstd", asbytes=True) if name.endswith(".zst") else content
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return str(path)

    return write
