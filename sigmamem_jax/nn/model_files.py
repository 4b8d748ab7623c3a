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

Weights = dict[str, Float[np.ndarray, "..."]]

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_CHARACTERS_PER_TOKEN = 100


class ModelFiles:
    """Fetches each file when it is first asked for, and works offline from then on."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._used: set[Path] = set()

    @property
    def portable_name(self) -> str:
        """A name that finds the model from any working directory."""
        folder = Path(self.name).expanduser()
        return str(folder.resolve()) if folder.is_dir() else self.name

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

    def settings(self, filename: str) -> dict[str, Any]:
        """The content of a file that must hold one JSON object."""
        if isinstance(found := self.json(filename), dict):
            return found
        raise _damaged(self.find(filename), "it holds no JSON object")

    def tokenizer(self) -> tokenizers.Tokenizer:
        """With any padding and truncation that the file asks for turned off."""
        path = self.require("tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises nothing narrower
            raise _damaged(path, error) from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def weights(self) -> Weights:
        """Every tensor, from one file or from shards."""
        weights: Weights = {}
        for path in map(self.require, self._weight_files()):
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    weights |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            except (safetensors.SafetensorError, TypeError, AttributeError) as error:
                raise _damaged(path, error) from None
        return weights

    def tensor(
        self, weights: Weights, name: str, shape: tuple[int, ...]
    ) -> Float[np.ndarray, "..."]:
        if name in weights and weights[name].shape == shape:
            return weights[name]
        cause = f"the weights lack {name}"
        if name in weights:
            cause = f"{name} has shape {weights[name].shape}, not {shape}"
        raise InputError(f"{self.name}: {cause}. Use the weights that config.json is for.")

    def _weight_files(self) -> list[str]:
        if self.find(_WEIGHTS) or not (index := self.find(_INDEX)):
            return [_WEIGHTS]
        places = self.settings(_INDEX).get("weight_map")
        shards = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
        if not shards or any(Path(shard).name != shard for shard in shards):
            raise _damaged(index, "weight_map must name files in the same folder")
        return shards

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


def tokenisable(text: str, max_tokens: int, keep_end: bool = False) -> str:
    """Without lone surrogates, and without what is surely past `max_tokens`."""
    limit = max_tokens * _CHARACTERS_PER_TOKEN
    return (text[-limit:] if keep_end else text[:limit]).encode(errors="replace").decode()


def _damaged(path: Path | None, error: Exception | str) -> InputError:
    return InputError(f"{path}: the file is damaged ({error}). Delete it and fetch it again.")
