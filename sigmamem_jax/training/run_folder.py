"""What a run keeps beside its result: checkpoint/, metrics.jsonl and loss.png."""

import json
import math
import warnings
from dataclasses import asdict
from typing import Any

from sigmamem_jax._base.folders import Folder, local
from sigmamem_jax.errors import InputError
from sigmamem_jax.storage import arrays, formats, snapshots
from sigmamem_jax.storage.arrays import Tree
from sigmamem_jax.storage.snapshots import Snapshot
from sigmamem_jax.training.own_code import TRACER
from sigmamem_jax.training.plot import plot_losses
from sigmamem_jax.training.settings import Settings

Metrics = dict[str, Any]


class RunFolder:
    """Refuses at once a folder that holds another run, or files that this one would replace."""

    def __init__(self, path: Folder, settings: Settings) -> None:
        self.path = local(path)
        self._checkpoint = self.path / "checkpoint"
        self._metrics = self.path / "metrics.jsonl"
        self._plot = self.path / "loss.png"
        self._identity: dict[str, Any] = {}
        self.unchecked: list[str] = []  # the user's parts that may differ from the checkpoint's
        if not snapshots.exists(self._checkpoint):
            for taken in (self._metrics, self._plot, self.path / snapshots.MANIFEST):
                if taken.exists() or (taken.name == snapshots.MANIFEST and snapshots.exists(path)):
                    raise InputError(f"{taken}: training would replace it. Name another folder.")
        with snapshots.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        settings_that_matter = asdict(settings)
        del settings_that_matter["checkpoint_every"]
        stored = self.stored_identity(path)
        self.extends = settings.steps > stored.get("steps", settings.steps)
        if self.extends:
            self._identity = {
                name: settings_that_matter.pop(name) for name in ("steps", "patience")
            }
        self.require_same(kind=type(settings).__name__, **settings_that_matter)

    @staticmethod
    def stored_identity(path: Folder) -> dict[str, Any]:
        checkpoint = local(path) / "checkpoint"
        if not snapshots.exists(checkpoint):
            return {}
        return snapshots.details(checkpoint, formats.TRAINING)["identity"]  # type: ignore[no-any-return]

    def require_same(self, **identity: object) -> None:
        """Add to what defines this run. A checkpoint that is there must agree."""
        self._identity |= identity
        stored = self.stored_identity(self.path)
        for key, value in identity.items():
            if stored.get(key, value) != value:
                hashed = max(len(str(value)), len(str(stored[key]))) >= 32
                how = f"other {key}" if hashed else f"{key} {stored[key]}, not {value}"
                raise InputError(
                    f"{self.path}: it holds a run with {how}. Give the same data and settings to "
                    "resume that run, more steps to extend it, or another folder."
                )

    def require_same_code(self, digests: dict[str, str]) -> None:
        """As `require_same`, for `own_code.digests`. Those that cannot be compared are noted."""
        self._identity["code"] = digests
        stored = self.stored_identity(self.path)
        old = stored.get("code", {})
        changed = [part for part in digests if stored and old.get(part) != digests[part]]
        if TRACER in changed:
            self.unchecked = [part for part in changed if part != TRACER]
        elif changed:
            raise self._other_code(changed[0])

    def require_same_loss(self, found: float, recorded: float) -> None:
        """For `unchecked` code: the best weights must still validate as they did."""
        if not math.isclose(found, recorded, rel_tol=1e-3):
            raise self._other_code("module or loss")
        warnings.warn(
            f"{self.path} was written with other versions of the libraries, so its "
            f"{' and '.join(self.unchecked)} cannot be compared exactly. The best weights validate "
            "as they did. If you have changed any code, train into another folder.",
            stacklevel=1,
        )

    def _other_code(self, part: str) -> InputError:
        return InputError(
            f"{self.path}: it holds a run with another {part}. Give the same to resume or extend "
            "that run, or train into another folder."
        )

    def resume(self, start: Tree) -> tuple[Tree, list[Metrics]]:
        if not snapshots.exists(self._checkpoint):
            return start, []
        stored = snapshots.load(self._checkpoint, formats.TRAINING)
        self.publish(stored.details["history"])  # which drops the steps that were lost
        return arrays.restore(start, stored.arrays, "state"), stored.details["history"]

    def checkpoint(self, state: Any, history: list[Metrics]) -> None:
        details = {"identity": self._identity, "history": history}
        snapshot = Snapshot(details, arrays.flatten(state, "state"))
        snapshots.save(self._checkpoint, formats.TRAINING, snapshot, overwrite=True)
        self.publish(history)

    def log(self, lines: list[Metrics]) -> None:
        with snapshots.writing(self.path), self._metrics.open("a") as file:
            file.writelines(json.dumps(metrics) + "\n" for metrics in lines)

    def publish(self, history: list[Metrics]) -> None:
        with snapshots.writing(self.path):
            self._metrics.write_text("".join(json.dumps(metrics) + "\n" for metrics in history))
            plot_losses(history, self._plot)
