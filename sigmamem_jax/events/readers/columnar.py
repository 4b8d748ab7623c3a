"""Records from Parquet and Arrow files, and from Arrow, pandas and Hugging Face objects."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits
from sigmamem_jax.events.readers import cells, column_names, tables
from sigmamem_jax.events.readers.files import File

_BATCH_ROWS = 1024
_BATCH_CELLS = 1 << 18

Numbered = Iterator[tuple[int, dict[str, Any]]]


def parquet(file: File) -> Numbered:
    import pyarrow.parquet

    with file.open() as raw:
        source = pyarrow.parquet.ParquetFile(raw)
        batches = source.iter_batches(_batch_size(file, source.metadata), use_threads=False)
        yield from of_batches(batches)


def arrow(file: File, seekable: bool) -> Numbered:
    """In the file form, which is also Feather's, or the stream form."""
    import pyarrow as pa

    def checked(batches: Iterable[Any], size: int = 0) -> Iterator[Any]:
        for batch in batches:
            size = size + batch.nbytes
            file.require_size(size, file.path.stat().st_size)
            batch.validate(full=True)
            yield batch

    with file.open() as raw:
        batches = source = (pa.ipc.open_file if seekable else pa.ipc.open_stream)(raw)
        if seekable:
            batches = map(source.get_batch, range(source.num_record_batches))
        yield from of_batches(checked(batches))


def of_batches(batches: Iterable[Any]) -> Numbered:
    """Of Arrow's batches or tables."""

    def rows() -> Iterator[dict[str, Any]]:
        for batch in batches:
            _require_distinct(batch.schema.names)
            size = _rows_at_once(batch.num_columns)
            classes = _classes(batch.schema)
            for start in range(0, len(batch), size):
                for row in batch.slice(start, size).to_pylist(maps_as_pydicts="lossy"):
                    yield row | {column: of.get(row[column]) for column, of in classes.items()}

    return enumerate(map(_without_absent_peers, rows()), 1)


def _classes(schema: Any) -> dict[str, dict[int, str]]:
    """The names in each ClassLabel, unless plain whole numbers beside it may be its codes."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features", {}).items()
    found = {c: f["names"] for c, f in features if c in schema.names and "names" in f}
    whole = [f.name for f in schema if "int" in str(f.type) and f.name not in found]
    coded = not all(map(column_names.is_metadata, whole))
    words = [c for c, names in found.items() if None not in map(cells.word, names)]
    return {c: dict(enumerate(names)) for c, names in found.items() if c in words or not coded}


def of_dataset(dataset: Any) -> Numbered:
    return of_batches(dataset.with_format("arrow").iter(_BATCH_ROWS))


def of_frame(frame: Any) -> Numbered:
    """An index that has a name, or holds text, is a column too."""
    if any(frame.index.names) or frame.index.dtype.kind == "O":
        frame = frame.reset_index(allow_duplicates=True)
    names = [".".join(filter(None, map(str, c))) if type(c) is tuple else str(c) for c in frame]
    _require_distinct(names)
    size = _rows_at_once(len(names))
    for start in range(0, len(frame), size):
        part = frame.iloc[start : start + size]
        values = part.astype(object).where(part.notna(), None).to_numpy().tolist()
        for number, row in enumerate(values, start + 1):
            yield number, _without_absent_peers(dict(zip(names, row, strict=True)))


def _without_absent_peers(row: dict[str, Any]) -> dict[str, Any]:
    """Arrow gives every row every peer, with null for those that were absent."""
    peers = row.get("peers")
    if isinstance(peers, dict):
        row["peers"] = {name: entry for name, entry in peers.items() if entry is not None}
    return row


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise InputError("two of the table's columns have one name. Rename or remove one.")


def _rows_at_once(columns: int) -> int:
    return max(min(_BATCH_ROWS, _BATCH_CELLS // max(columns, 1)), 1)


def _batch_size(file: File, metadata: Any) -> int:
    tables.require_width(file.name, metadata.num_columns)
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    chunks = [group.column(c) for group in groups for c in range(group.num_columns)]
    stored = file.path.stat().st_size
    values = sum(chunk.num_values for chunk in chunks)
    if values > limits.CELLS:
        raise InputError(f"{file.name}: it has over {limits.CELLS:,} cells. Split it.")
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    file.require_size(sum(sizes) + values, stored)  # a run of equal values takes no room
    # Every row may repeat a value as large as its whole chunk.
    return min(_rows_at_once(metadata.num_columns), max((1 << 30) // max([1, *sizes]), 4))
