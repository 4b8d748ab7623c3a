"""Hugging Face datasets, saved in a folder or by their name on the hub."""

import os
import re
from pathlib import Path
from typing import Any

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.events.readers import files

_NAME = re.compile(r"(?:hf://(?:datasets/)?)?(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?", re.ASCII)


def is_saved(folder: Path) -> bool:
    saved = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return saved or (folder / "dataset_dict.json").is_file()


def is_name(text: str, suffixes: frozenset[str]) -> bool:
    """`owner/name`, unless that looks like a mistyped path."""
    if text.startswith("hf://"):
        return True
    path = Path(text)
    return bool(_NAME.fullmatch(text)) and not (
        path.parent.exists() or path.suffix.lower() in suffixes
    )


def saved(folder: Path) -> Any:
    import datasets

    with files.reporting(str(folder)):
        return datasets.load_from_disk(str(folder))


def download(name: str) -> Any:
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    import datasets

    found = _NAME.fullmatch(name)
    if not found:
        raise InputError(f"{name}: write a dataset as hf://OWNER/NAME or hf://OWNER/NAME:CONFIG.")
    try:
        return datasets.load_dataset(found[1], found[2])
    except Exception as error:  # also those of the hub and of the network
        raise InputError(
            f"{name}: there is no such file, and no dataset of that name could be loaded "
            f"({excerpt(str(error), 300)}). Check the name, or write OWNER/NAME:CONFIG."
        ) from None


def splits(dataset: Any, name: str, wanted: str | None) -> dict[str, Any]:
    """Each by the name that messages should give it."""
    if not isinstance(dataset, dict):
        return {name: dataset}
    if wanted and wanted not in dataset:
        raise InputError(
            f"{name}: there is no split {excerpt(wanted)}. Choose from {', '.join(dataset)}."
        )
    return {f"{name}, split {split}": dataset[split] for split in ([wanted] if wanted else dataset)}
