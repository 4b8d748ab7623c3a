"""Embeddings kept on disk, so that a text is encoded once."""

import hashlib
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from jaxtyping import Float

FORMAT_VERSION = 1


class VectorCache:
    """An SQLite file for one encoder: SHA-256 of the text → little-endian float32 vector.

    It holds no text, and processes can share it. If it fails, it warns and is passed over.
    """

    def __init__(self, folder: Path, identity: str) -> None:
        self.path = folder / f"embeddings-v{FORMAT_VERSION}" / f"{identity}.sqlite"
        self._failed = False

    def get(self, texts: Iterable[str]) -> dict[str, Float[np.ndarray, " width"]]:
        """The vectors of those texts that are stored."""
        found = {}
        with self._transaction() as database:
            for text in texts:
                for (blob,) in database.execute("SELECT v FROM vectors WHERE k = ?", [_key(text)]):
                    found[text] = np.frombuffer(blob, "<f4")
        return found

    def put(self, texts: Sequence[str], vectors: Float[np.ndarray, "texts width"]) -> None:
        rows = zip(map(_key, texts), (row.tobytes() for row in vectors.astype("<f4")), strict=True)
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(self._connect()) as database:
            try:
                with database:
                    yield database
            except sqlite3.Error as error:
                self._give_up(error)

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:" if self._failed else self._create(), timeout=60)
        try:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (k BLOB PRIMARY KEY, v BLOB)")
        except sqlite3.Error as error:
            database.close()
            self._give_up(error)
            return self._connect()
        return database

    def _create(self) -> Path | str:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
        except OSError as error:
            self._give_up(error)
            return ":memory:"
        return self.path

    def _give_up(self, error: Exception) -> None:
        self._failed = True
        warnings.warn(
            f"{self.path}: the embedding cache cannot be used ({error}), so texts are encoded "
            "afresh. Delete the file, or set SIGMAMEM_CACHE to a folder you can write to.",
            stacklevel=2,
        )


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
