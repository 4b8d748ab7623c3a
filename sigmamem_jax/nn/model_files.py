"""A pretrained model's files, from a folder or the Hugging Face hub. Nothing is unpickled."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks for by name)
import numpy as np
import safetensors
import tokenizers
from huggingface_hub import errors
from jaxtyping import Float

from sigmamem_jax.errors import InputError

Weights = dict[str, tuple[Path, str]]  # each tensor's file, and its key there

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_CHARACTERS_PER_TOKEN = 100


class ModelFiles:
    """Fetches each file when it is first asked for, and works offline from then on."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._used: set[Path] = set()
        self._offline = False

    @property
    def portable_name(self) -> str:
        """A name that finds the model from any working directory."""
        folder = Path(self.name).expanduser()
        return str(folder.resolve()) if folder.is_dir() else self.name

    def find(self, filename: str) -> Path | None:
        """The file's path, or None if the model has no such file."""
        if ".." in Path(filename).parts or Path(filename).is_absolute():
            raise InputError(f"{self.name}: it names {filename}, outside its folder. Mend that.")
        folder = Path(self.name).expanduser()
        path = folder / filename if folder.is_dir() else self._download(filename)
        if path is None or not path.is_file():
            return None
        self._used.add(path)
        return path

    def require(self, filename: str) -> Path:
        path = self.find(filename)
        if path:
            return path
        if self._offline:
            raise InputError(
                f"{self.name}: {filename} could not be fetched, and was not downloaded beforehand. "
                f"Run `hf download {self.name}` where the hub can be reached."
            )
        raise InputError(
            f"{self.name}: there is no {filename}. Give a model that has config.json, "
            "tokenizer.json and safetensors weights, as transformers' save_pretrained writes them."
        )

    def json(self, filename: str, default: Any = None) -> Any:
        """The file's content. It is required unless a default is given."""
        path = self.require(filename) if default is None else self.find(filename)
        if path is None and self._offline:
            warnings.warn(
                f"{self.name}: the hub cannot be reached, so settings files that were not "
                "downloaded are taken not to exist. Load the model once online to be sure.",
                stacklevel=1,
            )
        try:
            return json.loads(path.read_bytes()) if path else default
        except (ValueError, RecursionError) as error:
            raise _damaged(path, error) from None

    def settings(self, filename: str, default: dict[str, Any] | None = None) -> dict[str, Any]:
        """The content of a file that must hold one JSON object."""
        found = self.json(filename, default)
        if isinstance(found, dict):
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

    def weights(self, renamed: Callable[[str], str]) -> Weights:
        """Every tensor's place, in one file or in shards. None is read until it is asked for."""
        weights: Weights = {}
        for path in map(self.require, self._weight_files()):
            with _reading(path) as file:
                weights |= {renamed(key): (path, key) for key in file.keys()}  # noqa: SIM118
        return weights

    def tensor(
        self, weights: Weights, name: str, shape: tuple[int, ...]
    ) -> Float[np.ndarray, "..."]:
        cause = f"the weights lack {name}"
        if name in weights:
            with _reading(weights[name][0]) as file:
                found: np.ndarray = file.get_tensor(weights[name][1])
            if found.shape == shape:
                return found
            cause = f"{name} has shape {found.shape}, not {shape}"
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
            if self._offline:
                return None
            return Path(huggingface_hub.hf_hub_download(self.name, filename))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError:
            raise InputError(
                f"{self.name}: this model is gated. Accept its terms on its page on the Hugging "
                "Face hub, and then run `hf auth login` or set HF_TOKEN."
            ) from None
        except Exception as error:  # a dropped download raises whatever its transport does
            unreachable = isinstance(error, errors.LocalEntryNotFoundError)
            if unreachable and huggingface_hub.try_to_load_from_cache(self.name, "config.json"):
                # A mirror's bare 404 lands here too. Otherwise the cache is the whole model.
                answer = getattr(error.__cause__, "response", None)
                self._offline = answer is None or answer.status_code != 404
                return None
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise InputError(
                f"{self.name}: this is no folder, and {filename} could not be fetched from the "
                f"Hugging Face hub ({cause}). Check the name, which looks like "
                "sentence-transformers/all-MiniLM-L6-v2, and the connection, and try again."
            ) from None


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise _damaged(path, error) from None


def tokenisable(text: str, max_tokens: int, keep_end: bool = False) -> str:
    """Without lone surrogates, and without what is surely past `max_tokens`."""
    limit = max_tokens * _CHARACTERS_PER_TOKEN
    return (text[-limit:] if keep_end else text[:limit]).encode(errors="replace").decode()


def _damaged(path: Path | None, error: Exception | str) -> InputError:
    return InputError(f"{path}: the file is damaged ({error}). Delete it and fetch it again.")
