"""From what the user names, or hands over, to tables and logs."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sigmamem_jax.errors import InputError
from sigmamem_jax.events import limits, records
from sigmamem_jax.events.readers import columnar, detection, files, hub
from sigmamem_jax.events.readers.detection import Input
from sigmamem_jax.events.readers.files import File
from sigmamem_jax.events.readers.options import Reading, Source, UnrecognisedError
from sigmamem_jax.events.stream import Stream

SUFFIXES = frozenset(
    ".csv .tsv .tab .json .jsonl .ndjson .xlsx .xlsm .parquet .pq .arrow .feather .eval .dsjson "
    ".gz .zst .bz2 .xz".split()
)


class Found(NamedTuple):
    input: Input
    optional: bool  # one of a folder's files or a workbook's sheets, which need not be a log


def inputs(source: Source, reading: Reading, scratch: Path) -> Iterator[Found]:
    if isinstance(source, str | os.PathLike):
        yield from _of_name(os.fspath(source), reading, scratch)
    elif hasattr(source, "read"):
        yield from _of_pipe(source, str(getattr(source, "name", "the file")), reading, scratch)
    else:
        yield from _of_object(source, "the table", reading)


def leave_out(error: UnrecognisedError, name: str, reading: Reading) -> None:
    cause = str(error).removeprefix(name).partition(": ")[2].partition(". ")[0].rstrip(".")
    reading.notes.add(f"Left out, since {cause}", name)


def _of_name(name: str, reading: Reading, scratch: Path) -> Iterator[Found]:
    path = Path(name).expanduser()
    with files.reporting(name):
        exists = path.exists()
        is_folder = path.is_dir()
        is_file = path.is_file()
    if name == "-":
        if sys.stdin.isatty():
            raise InputError("standard input is a terminal. Pipe a log in, or name a file.")
        yield from _of_pipe(sys.stdin.buffer, "standard input", reading, scratch)
    elif not exists and hub.is_name(name, SUFFIXES):
        yield from _of_object(hub.download(name), name, reading)
    elif is_folder:
        yield from _of_folder(path, reading)
    elif exists and not is_file:
        with files.reporting(name), path.open("rb") as pipe:
            yield from _of_pipe(pipe, name, reading, scratch)
    else:
        yield from _of_file(_file(name, path, reading), reading, False)


def _of_file(file: File, reading: Reading, optional: bool) -> Iterator[Found]:
    try:
        found = detection.of_file(file, reading)
    except UnrecognisedError as error:
        if not optional:
            raise
        return leave_out(error, file.name, reading)
    yield from (Found(one, optional or len(found) > 1) for one in found)


def _of_pipe(pipe: Any, name: str, reading: Reading, scratch: Path) -> Iterator[Found]:
    path = Path(tempfile.mkdtemp(dir=scratch), "input")
    files.spool(pipe, name, path)
    return _of_file(File(name, path, (), reading.encoding), reading, False)


def _of_folder(folder: Path, reading: Reading) -> Iterator[Found]:
    paths = list(islice(_walk(folder), limits.FILES + 1))
    if len(paths) > limits.FILES:
        raise InputError(f"{folder}: it has over {limits.FILES:,} files. Name a smaller folder.")
    for path in paths:
        if path.is_dir():
            yield from _of_object(hub.saved(path), str(path), reading)
        elif path.suffix.lower() in SUFFIXES and path.is_file():
            yield from _of_file(_file(str(path), path, reading), reading, True)
        else:
            reading.notes.add("Left out, by the ending of the name", str(path))


def _walk(folder: Path) -> Iterator[Path]:
    """Files and saved datasets, by name. Hidden ones and Office's lock files are passed over."""

    def fail(error: OSError) -> None:
        with files.reporting(error.filename):
            raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        if hub.is_saved(Path(parent)):
            folders.clear()
            yield Path(parent)
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(parent, n) for n in sorted(names) if not n.startswith((".", "~$")))


def _file(name: str, path: Path, reading: Reading) -> File:
    folders = Path(os.path.abspath(path)).parent.parts[1:]  # noqa: PTH100  (resolve follows links)
    return File(name, path, folders, reading.encoding)


def _of_object(data: Any, name: str, reading: Reading) -> list[Found]:
    def of(format: str, rows: Any, name: str = name) -> list[Found]:
        found = detection.of_records(name, format, tuple(Path(name).parts), rows, reading)
        return [Found(one, False) for one in found]

    if isinstance(data, Stream):
        return of("records", lambda: enumerate(records.to_records(data), 1))
    if type(data).__module__.startswith("datasets."):
        return [
            one
            for name, split in hub.splits(data, name, reading.part).items()
            for one in of("a Hugging Face dataset", partial(columnar.of_dataset, split), name)
        ]
    if hasattr(data, "iloc"):
        if not hasattr(data, "columns"):
            data = data.rename_axis(data.index.name or "id").to_frame()
        return of("a pandas frame", partial(columnar.of_frame, data))
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        return of("an Arrow table", partial(columnar.of_batches, [pa.table(data)]))
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            f"the data is a {type(data).__name__}. Give a path, a list of records, a pandas or "
            "Arrow table, or a Hugging Face dataset."
        )
    return of("records", partial(enumerate, list(data), 1))
