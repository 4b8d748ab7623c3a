"""Saving and loading a folder's one current snapshot.

    sigmamem.json           the format, its version, the current generation and its checksums
    sigmamem-<hex>/         a generation: details.json, and Orbax's arrays/

A save writes a new generation, flushes it, and then replaces sigmamem.json in one rename. Until
that rename the old generation is untouched, and after it the new one is whole.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from sigmamem_jax.errors import ConflictError, InputError, NotSavedError, excerpt
from sigmamem_jax.storage import arrays
from sigmamem_jax.storage.arrays import Arrays

Folder = str | os.PathLike[str]

MANIFEST, DETAILS = "sigmamem.json", "details.json"
_LOCK, _ARRAYS = "sigmamem.lock", "arrays"
_GENERATION = re.compile(r"sigmamem-[0-9a-f]{16}")
_MAX_MANIFEST_BYTES = 1 << 24


class Format(NamedTuple):
    name: str
    version: int


class Snapshot(NamedTuple):
    details: dict[str, Any]  # plain JSON
    arrays: Arrays


def exists(folder: Folder) -> bool:
    return (Path(folder).expanduser() / MANIFEST).exists()


def holds(folder: Folder, kind: Format) -> bool:
    """Whether its manifest names this format, of any version."""
    try:
        with (Path(folder).expanduser() / MANIFEST).open("rb") as file:
            return bool(json.loads(file.read(_MAX_MANIFEST_BYTES))["format"] == kind.name)
    except (OSError, ValueError, RecursionError, KeyError, TypeError):
        return False


def save(folder: Folder, kind: Format, snapshot: Snapshot) -> str:
    """Make this the folder's snapshot, and return its generation. Other files are left alone."""
    folder = Path(folder).expanduser().absolute()
    with writing(folder), locked(folder, create=True):
        previous = current(folder, kind).name if exists(folder) else None
        generation = folder / f"sigmamem-{secrets.token_hex(8)}"
        try:
            _write_generation(generation, kind, snapshot)
        except Exception:
            _sweep(folder, keep=previous)
            raise
        (generation / MANIFEST).replace(folder / MANIFEST)
        flush(folder)
        _sweep(folder, keep=generation.name)
    return generation.name


def load(folder: Folder, kind: Format) -> Snapshot:
    """The snapshot, with its arrays on the host. Every file is checked before it is read."""
    folder = Path(folder).expanduser().absolute()
    with locked(folder):
        stored = details(folder, kind)
        return Snapshot(stored, arrays.read(current(folder, kind) / _ARRAYS))


def details(folder: Folder, kind: Format) -> dict[str, Any]:
    """A snapshot's JSON alone, which needs neither jax nor Orbax."""
    folder = Path(folder).expanduser()
    with locked(folder):
        manifest = _manifest(folder, kind)
        generation = folder / manifest["generation"]
        for name, expected in manifest["files"].items():
            try:
                if _checksum(generation / name) != expected:
                    raise damaged(generation / name, "its checksum differs")
            except OSError as error:
                raise damaged(generation / name, error.strerror) from None
        return json.loads((generation / DETAILS).read_bytes())  # type: ignore[no-any-return]


def current(folder: Folder, kind: Format) -> Path:
    """The current generation's folder."""
    folder = Path(folder).expanduser()
    return folder / str(_manifest(folder, kind)["generation"])


def require_format(folder: Path, kind: Format, name: object, version: object) -> None:
    if name != kind.name:
        raise InputError(f"{folder}: it holds {excerpt(name)}, not a {kind.name}. Name another.")
    if version not in range(1, kind.version + 1):
        raise InputError(
            f"{folder}: its {kind.name} format is version {excerpt(version)}, and this release "
            f"reads up to version {kind.version}. Upgrade sigmamem-jax."
        )


def require_unchanged(folder: Path, kind: Format, generation: str) -> None:
    if exists(folder) and current(folder, kind).name != generation:
        raise ConflictError(
            f"{folder}: another writer has saved there since this {kind.name} did or was loaded, "
            "and saving would lose that. Take turns by using open, save to another folder, "
            "or pass overwrite=True."
        )


@contextmanager
def locked(folder: Path, create: bool = False) -> Iterator[None]:
    """Keep other processes and threads out. It nests, and the system frees it after a crash."""
    with ExitStack() as stack:
        if create or exists(folder):
            # A folder that is read-only can still be read.
            with writing(folder) if create else suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(folder.resolve() / _LOCK, is_singleton=True))
        yield


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror or error}). What was saved before is "
            "intact. Free some space, or name a folder that you can write to."
        ) from error


def flush(path: Path) -> None:
    """Wait until the file, or the folder's list of names, is on the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: the file is damaged ({cause}). Restore the folder from a copy.")


def _write_generation(generation: Path, kind: Format, snapshot: Snapshot) -> None:
    generation.mkdir()
    (generation / DETAILS).write_text(json.dumps(snapshot.details), "utf-8")
    arrays.write(generation / _ARRAYS, snapshot.arrays)
    written = sorted(path for path in generation.rglob("*") if path.is_file())
    files = {path.relative_to(generation).as_posix(): _checksum(path) for path in written}
    manifest = {"format": kind.name, "version": kind.version, "generation": generation.name}
    (generation / MANIFEST).write_text(json.dumps(manifest | {"files": files}, indent=1) + "\n")
    for path in [*generation.rglob("*"), generation, generation.parent]:
        flush(path)


def _manifest(folder: Path, kind: Format) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        with path.open("rb") as file:
            manifest: dict[str, Any] = json.loads(file.read(_MAX_MANIFEST_BYTES))
        name, version = manifest["format"], manifest["version"]
    except (FileNotFoundError, NotADirectoryError):
        raise NotSavedError(f"{folder}: no {kind.name} is saved there. {_hint(folder)}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError, KeyError, TypeError):
        raise InputError(
            f"{path}: the file is damaged, or is not ours. Restore the folder from a copy, or "
            "name another folder."
        ) from None
    require_format(folder, kind, name, version)
    files = manifest.get("files")
    if not (
        _GENERATION.fullmatch(str(manifest.get("generation")))
        and isinstance(files, dict)
        and DETAILS in files
        and all(re.fullmatch(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", name) for name in files)
    ):
        raise damaged(path, "it names no generation and its files")
    return manifest


def _hint(folder: Path) -> str:
    if folder.is_file():
        return "Name a folder; if this is an archive of one, unpack it first."
    with suppress(OSError):
        if exists(folder / "checkpoint"):
            return "Its training has not finished: run the same command again."
        if inside := next(folder.glob(f"*/{MANIFEST}"), None):
            return f"Did you mean {inside.parent}?"
    return f"It has no {MANIFEST}: check the path."


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sweep(folder: Path, keep: str | None) -> None:
    """Delete old and unfinished generations, but nothing that someone else put in one."""
    for generation in folder.iterdir():
        stale = _GENERATION.fullmatch(generation.name) and generation.name != keep
        if stale and not generation.is_symlink():
            with suppress(OSError):
                for part in generation.glob(f"{_ARRAYS}*"):
                    shutil.rmtree(part)
                for name in (DETAILS, MANIFEST):
                    (generation / name).unlink(missing_ok=True)
                generation.rmdir()
