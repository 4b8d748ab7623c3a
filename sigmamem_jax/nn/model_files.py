"""A pretrained model's files, from a folder or the Hugging Face hub. Nothing is unpickled."""

import hashlib
import json
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks for by name)
import numpy as np
import safetensors
import tokenizers
from jaxtyping import Float

from sigmamem_jax.errors import InputError


class ModelFiles:
    """Fetches each file when it is first asked for, and works offline from then on."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._used: set[Path] = set()

    def find(self, filename: str) -> Path | None:
        """The file's path, or None if the model has no such file."""
        folder = Path(self.name).expanduser()
        path = folder / filename if folder.is_dir() else self._download(filename)
        if path is None or not path.is_file():
            return None
        self._used.add(path)
        return path

    def require(self, filename: str) -> Path:
        if path := self.find(filename):
            return path
        raise InputError(
            f"{self.name}: there is no {filename}. Give a model that has config.json, "
            "tokenizer.json and safetensors weights, as transformers' save_pretrained writes them."
        )

    def json(self, filename: str, default: Any = None) -> Any:
        """The file's content. It is required unless a default is given."""
        path = self.require(filename) if default is None else self.find(filename)
        try:
            return json.loads(path.read_bytes()) if path else default
        except (ValueError, RecursionError) as error:
            raise _damaged(path, error) from None

    def tokenizer(self) -> tokenizers.Tokenizer:
        path = self.require("tokenizer.json")
        try:
            return tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises nothing narrower
            raise _damaged(path, error) from None

    def weights(self) -> dict[str, Float[np.ndarray, "..."]]:
        path = self.require("model.safetensors")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise _damaged(path, error) from None

    def fingerprint(self) -> str:
        """A hash of the content of every file found so far."""
        digests = []
        for path in self._used:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()

    def _download(self, filename: str) -> Path | None:
        try:
            cached = huggingface_hub.try_to_load_from_cache(self.name, filename)
            if cached is not None:  # a path, or the hub's note that there is no such file
                return Path(cached) if isinstance(cached, str) else None
            return Path(huggingface_hub.hf_hub_download(self.name, filename))
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.name}: this is no folder, and {filename} could not be fetched from the "
                f"Hugging Face hub ({str(error).strip().splitlines()[0]}). Check the name, which "
                "looks like sentence-transformers/all-MiniLM-L6-v2, and the connection."
            ) from None


def _damaged(path: Path | None, error: Exception) -> InputError:
    return InputError(f"{path}: the file is damaged ({error}). Delete it and fetch it again.")
