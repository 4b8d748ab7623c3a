"""Saving, loading and recovering a folder's one current snapshot.

    sigmamem.json           the format, its version, the current generation and its checksums
    sigmamem-<hex>/         a generation: details.json, and Orbax's arrays/
    journal-<hex>.sqlite    the commands taken since, in a memory or a briefing
    replaced-<time>/        a whole store, which a save would otherwise have destroyed

A save writes a new generation, flushes it, reads it back, and then replaces sigmamem.json in one
rename. Until that rename the old generation is untouched, and after it the new one is whole.
"""

import hashlib
import json
import os
import re
import secrets
import shlex
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax.errors import ConflictError, InputError, NotSavedError, NotWrittenError, excerpt
from sigmamem_jax.storage import arrays, journal
from sigmamem_jax.storage.arrays import Arrays

MANIFEST = "sigmamem.json"
DETAILS = "details.json"
_LOCK = "sigmamem.lock"
_ARRAYS = "arrays"
_GENERATION = re.compile(r"sigmamem-[0-9a-f]{16}")
_MAX_MANIFEST_BYTES = 1 << 24


class Format(NamedTuple):
    name: str
    version: int
    key: str  # of its details, by which it is known if the manifest is lost


class Snapshot(NamedTuple):
    details: dict[str, Any]  # plain JSON
    arrays: Arrays


class _ManifestError(InputError):
    """The manifest is lost or damaged, though the data may be whole."""


def exists(folder: Folder) -> bool:
    """Whether anything was ever saved there, even if its manifest is lost."""
    return (local(folder) / MANIFEST).exists() or bool(_finished(local(folder)))


def holds(folder: Folder, kind: Format) -> bool:
    """Whether it has a manifest of this format."""
    try:
        return bool(_manifest(local(folder))["format"] == kind.name)
    except InputError:
        return False


def is_current(folder: Folder, kind: Format, generation: str) -> bool:
    """Whether its manifest is in order, and still names this generation."""
    try:
        return current(folder, kind).name == generation
    except InputError:
        return False


def names_journal(folder: Folder, kind: Format, name: str) -> bool:
    """Whether the current snapshot goes on in this journal."""
    try:
        return name in details(folder, kind).get("journal", ())
    except InputError:
        return False


def save(
    folder: Folder,
    kind: Format,
    snapshot: Snapshot,
    overwrite: bool = False,
    known: str | None = None,
    before_switch: Callable[[], None] | None = None,
) -> str:
    """Make this the folder's snapshot, and return its generation. Other files are left alone.

    `known` is the generation that the caller last saw there. Only that one is deleted, or with
    `overwrite` any that is in order. Whatever else the folder held is set aside.
    `before_switch` writes any other file that the snapshot names.
    """
    folder = local(folder).absolute()
    with writing(folder), locked(folder, create=True):
        keeps_old = exists(folder) and not _may_delete(folder, kind, overwrite, known)
        generation = folder / f"sigmamem-{secrets.token_hex(8)}"
        try:
            _write_generation(generation, snapshot)
            aside = _set_aside(folder, generation) if keeps_old else None
            if before_switch:
                before_switch()
            _switch_to(generation, kind)
        except Exception:
            _delete(generation)
            raise
        flush(folder)
        for old in _generations(folder):
            if old != generation and not old.is_symlink():
                _delete(old)
    if aside:
        warnings.warn(
            f"{folder} already held data that this {kind.name} was not loaded from. That is now in "
            f"{aside}. To get it back, run: sigmamem recover {shlex.quote(str(folder))} --from "
            f"{shlex.quote(str(aside))}. To go on from a store, load it (or use load_or_create); "
            "to replace one on purpose, pass overwrite=True.",
            stacklevel=2,
        )
    return generation.name


def load(folder: Folder, kind: Format) -> Snapshot:
    """The snapshot, with its arrays on the host. Every file is checked before it is read."""
    with locked(folder):
        return Snapshot(details(folder, kind), arrays.read(current(folder, kind) / _ARRAYS))


def details(folder: Folder, kind: Format) -> dict[str, Any]:
    """A snapshot's JSON alone, which needs neither jax nor Orbax."""
    with locked(folder):
        generation = current(folder, kind)
        for name, expected in _manifest(local(folder))["files"].items():
            try:
                if _checksum(generation / name) != expected:
                    raise _damaged(generation / name, "its checksum differs")
            except OSError as error:
                raise _damaged(generation / name, error.strerror) from None
        return json.loads((generation / DETAILS).read_bytes())  # type: ignore[no-any-return]


def current(folder: Folder, kind: Format) -> Path:
    """The current generation's folder."""
    folder = local(folder)
    manifest = _manifest(folder, kind.name)
    require_format(folder, kind, manifest["format"], manifest["version"])
    generation = folder / str(manifest.get("generation"))
    files = manifest.get("files")
    if not (
        generation in _generations(folder)
        and isinstance(files, dict)
        and DETAILS in files
        and all(re.fullmatch(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", name) for name in files)
    ):
        raise _unusable(folder / MANIFEST, "names no generation that is there")
    return generation


def format_of(folder: Folder, kinds: Sequence[Format]) -> Format:
    """Which of these its manifest names. If it names none, loading the first will say so."""
    name = _manifest(local(folder))["format"]
    return next((kind for kind in kinds if kind.name == name), kinds[0])


def recover(folder: Folder, kinds: Sequence[Format]) -> Format:
    """Which of these the folder holds. A manifest that is lost or damaged is written again."""
    folder = local(folder)
    with writing(folder), locked(folder):
        with suppress(_ManifestError):
            kind = format_of(folder, kinds)
            details(folder, kind)
            return kind
        for generation in _finished(folder):
            with suppress(ValueError, StopIteration, TypeError):
                found = json.loads((generation / DETAILS).read_bytes())
                kind = next(kind for kind in kinds if kind.key in found)
                arrays.read(generation / _ARRAYS)
                _switch_to(generation, kind)
                flush(folder)
                return kind
    raise InputError(f"{folder}: nothing there can be read. Restore the folder from a copy.")


def require_format(folder: Path, kind: Format, name: object, version: object) -> None:
    if name != kind.name:
        raise InputError(f"{folder}: it holds {excerpt(name)}, not a {kind.name}. Name another.")
    if version not in range(1, kind.version + 1):
        raise InputError(
            f"{folder}: its {kind.name} format is version {excerpt(version)}, and this release "
            f"reads up to version {kind.version}. Upgrade sigmamem-jax."
        )


@contextmanager
def locked(folder: Folder, create: bool = False) -> Iterator[None]:
    """Keep other processes and threads out. It nests, and the system frees it after a crash."""
    folder = local(folder)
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
        raise NotWrittenError(
            f"{folder}: cannot write there ({error.strerror or error}). What was saved before is "
            "intact. Free some space, or name a folder that you can write to."
        ) from None


def flush(path: Path) -> None:
    """Wait until the file, or the folder's list of names, is on the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # there, fsync leaves the data in the drive's cache
            import fcntl

            with suppress(OSError):  # a network file system does not offer it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def conflict(folder: Path, kind: Format) -> ConflictError:
    return ConflictError(
        f"{folder}: another writer has saved there since this {kind.name} did or was loaded, "
        "and saving would lose that. Take turns by using open, save to another folder, "
        "or pass overwrite=True."
    )


def _may_delete(folder: Path, kind: Format, overwrite: bool, known: str | None) -> bool:
    try:
        there = current(folder, kind).name
    except _ManifestError:
        if overwrite or _finished(folder):
            return False
        raise  # the file may be another program's
    if known not in (None, there) and not overwrite:
        raise conflict(folder, kind)
    return overwrite or known == there


def _write_generation(generation: Path, snapshot: Snapshot) -> None:
    generation.mkdir()
    text = json.dumps(snapshot.details)
    (generation / DETAILS).write_text(text, "utf-8")
    arrays.write(generation / _ARRAYS, snapshot.arrays)
    _flush_all(generation)
    with suppress(InputError):
        found = arrays.read(generation / _ARRAYS)
        if (generation / DETAILS).read_text("utf-8") == text and all(
            name in found and found[name].tobytes() == array.tobytes()
            for name, array in snapshot.arrays.items()
        ):
            return
    raise OSError("what was written does not read back")


def _switch_to(generation: Path, kind: Format) -> None:
    draft = generation / MANIFEST
    draft.unlink(missing_ok=True)
    written = sorted(path for path in generation.rglob("*") if path.is_file())
    files = {path.relative_to(generation).as_posix(): _checksum(path) for path in written}
    manifest = {"format": kind.name, "version": kind.version, "generation": generation.name}
    draft.write_text(json.dumps(manifest | {"files": files}, indent=1) + "\n")
    flush(draft)
    draft.replace(generation.parent / MANIFEST)


def _set_aside(folder: Path, new: Path) -> Path:
    """By copying, so that the folder stays a whole store until the new manifest is in place."""
    aside = folder / f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    try:
        aside.mkdir()
        for generation in _generations(folder):
            if generation != new:
                shutil.copytree(generation, aside / generation.name)
        for file in (folder / MANIFEST, *folder.glob(journal.PATTERN)):
            with suppress(FileNotFoundError):
                shutil.copy(file, aside)
        _flush_all(aside)
    except OSError:
        shutil.rmtree(aside, ignore_errors=True)
        raise
    return aside


def _manifest(folder: Path, wanted: str = "store") -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        with path.open("rb") as file:
            manifest: dict[str, Any] = json.loads(file.read(_MAX_MANIFEST_BYTES))
        manifest["format"], manifest["version"]  # which any version has
    except (FileNotFoundError, NotADirectoryError):
        if _finished(folder):
            raise _unusable(path, "is missing") from None
        raise NotSavedError(f"{folder}: no {wanted} is saved there. {_hint(folder)}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError, KeyError, TypeError):
        raise _unusable(path, "is damaged, or is not ours") from None
    return manifest


def _unusable(path: Path, cause: str) -> _ManifestError:
    remedy = "Restore the folder from a copy, or name another folder."
    if _finished(path.parent):
        remedy = f"The data is still there. Run: sigmamem recover {shlex.quote(str(path.parent))}"
    return _ManifestError(f"{path}: the file {cause}. {remedy}")


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: the file is damaged ({cause}). Restore the folder from a copy.")


def _hint(folder: Path) -> str:
    if folder.is_file():
        return "Name a folder; if this is an archive of one, unpack it first."
    with suppress(OSError):
        if exists(folder / "checkpoint"):
            return "Its training has not finished: run the same command again."
        inside = next(folder.glob(f"*/{MANIFEST}"), None)
        if inside:
            return f"Did you mean {inside.parent}?"
    return f"It has no {MANIFEST}: check the path."


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flush_all(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder, folder.parent]:
        flush(path)


def _generations(folder: Path) -> list[Path]:
    return [path for path in folder.glob("sigmamem-*") if _GENERATION.fullmatch(path.name)]


def _finished(folder: Path) -> list[Path]:
    """The generations that were written to the end, newest first."""
    with suppress(OSError):
        done = [g for g in _generations(folder) if (g / _ARRAYS / "_METADATA").exists()]
        return sorted(done, key=lambda g: (g / _ARRAYS / "_METADATA").stat().st_mtime, reverse=True)
    return []


def _delete(generation: Path) -> None:
    """But nothing that someone else put in it."""
    with suppress(OSError):
        for part in generation.glob(f"{_ARRAYS}*"):
            shutil.rmtree(part)
        for name in (DETAILS, MANIFEST):
            (generation / name).unlink(missing_ok=True)
        generation.rmdir()
