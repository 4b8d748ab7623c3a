"""A simulation's sharded checkpoint. Each host writes its own shards, and Orbax commits them."""

import hashlib
import json
import warnings
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from sigmamem_jax.errors import InputError, excerpt
from sigmamem_jax.simulation.program import Carry
from sigmamem_jax.storage import arrays, formats, keys, snapshots


class Checkpoints:
    """Refuses at once a folder that holds another simulation. `identity` defines this one.

    `code` has a digest of each part that the user wrote, and `settings` has the numbers of each
    such part. Version 1 has only the `shown` rules, and versions 2 and 3 have no `settings`.
    """

    def __init__(
        self,
        folder: Path,
        identity: dict[str, Any],
        code: dict[str, str],
        settings: dict[str, dict[str, str]],
        shown: str,
    ) -> None:
        self._path = folder.absolute()
        self._shown = shown
        self._version = formats.SIMULATION.version
        self._details: dict[str, Any] = {
            "format": formats.SIMULATION.name,
            "version": formats.SIMULATION.version,
            "identity": identity,
            "code": code,
            "settings": settings,
            "library": _library(),
        }
        with snapshots.writing(self._path):
            self._path.mkdir(parents=True, exist_ok=True)
            self._link = ExitStack()
            weakref.finalize(self, self._link.close)
            plain = self._link.enter_context(arrays.plainly_named(self._path))
            options = ocp.CheckpointManagerOptions(
                step_prefix="sigmamem", enable_async_checkpointing=False
            )
            # Without its handler, Orbax cannot list the arrays before it has read them.
            handlers = {
                "details": ocp.JsonCheckpointHandler(),
                "arrays": ocp.StandardCheckpointHandler(),
            }
            self._manager = ocp.CheckpointManager(plain, options=options, item_handlers=handlers)
        self.clock: int = self._manager.latest_step() or 0
        if self.clock:
            with self._reading():
                only = ocp.args.Composite(details=ocp.args.JsonRestore())
                self._require_same(self._manager.restore(self.clock, args=only).details)

    def save(self, clock: int, carry: Carry) -> None:
        """The checkpoint before is deleted only once this one has been read back."""
        named = _named(carry)
        items = ocp.args.Composite(
            details=ocp.args.JsonSave(self._details), arrays=ocp.args.StandardSave(named)
        )
        with snapshots.writing(self._path), arrays.one_error():
            self._manager.save(clock, args=items, force=True)  # force: whatever the interval
            try:
                self._read(clock, named)
            except InputError:
                self._manager.delete(clock)
                raise OSError("what was written does not read back") from None
            for old in set(self._manager.all_steps()) - {clock}:
                self._manager.delete(old)

    def restore(self, like: Carry) -> Carry:
        """Onto the mesh of `like`. A mesh of another size pads the pool differently."""
        target = _named(like)
        new = [name for name in target if self._version < 2 and name.startswith("sums-choices-")]
        new += [name for name in target if self._version < 3 and keys.came_later(name)]
        with self._reading():
            stored = self._manager.item_metadata(self.clock).arrays
        new += [name for name in target if keys.may_be_missing(name) and name not in stored]
        found = self._read(self.clock, {n: leaf for n, leaf in target.items() if n not in new})
        found |= {n: jnp.zeros_like(target[n], device=target[n].sharding) for n in new}
        return jax.tree.unflatten(jax.tree.structure(like), [found[name] for name in target])  # type: ignore[no-any-return]

    def _read(self, clock: int, like: dict[str, Any]) -> Any:
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
        with self._reading():
            items = ocp.args.Composite(arrays=ocp.args.StandardRestore(target, strict=False))
            return self._manager.restore(clock, args=items).arrays

    def _require_same(self, stored: dict[str, Any]) -> None:
        snapshots.require_format(
            self._path, formats.SIMULATION, stored["format"], stored["version"]
        )
        self._version = stored["version"]
        identity = dict(self._details["identity"])
        if self._version < 2 and stored["identity"]["own rules"]:
            identity["own rules"] = self._shown
        for name, value in json.loads(json.dumps(identity)).items():
            old = stored["identity"].get(name)
            if old != value:
                if name == "runs" and len(old) == len(value):  # show the first that differs
                    old, value = next(p for p in zip(old, value, strict=True) if p[0] != p[1])
                    name = "a run"
                elif name == "runs":
                    name = "the number of runs"
                    old = len(old)
                    value = len(value)
                raise InputError(
                    f"{self._path}: it holds another simulation, in which {name} is {excerpt(old)} "
                    f"and not {excerpt(value)}. Name another folder, or delete this one."
                )
        for name in sorted({*self._details["code"], *stored.get("code", {})}):
            self._require_same_part(name, stored)

    def _require_same_part(self, name: str, stored: dict[str, Any]) -> None:
        """A digest also covers the code of ours that a part calls, so an upgrade can change it."""
        code = self._details["code"].get(name)
        old_code = stored.get("code", {}).get(name)
        if code == old_code:
            return
        settings = self._details["settings"].get(name)
        old_settings = stored.get("settings", {}).get(name, {})
        was_recorded = old_code or (self._version < 2 and name.startswith("the rule"))
        is_upgraded = stored.get("library") != _library()
        if (
            not (is_upgraded and was_recorded)
            or settings is None
            or any(settings.get(field, old) != old for field, old in old_settings.items())
        ):
            raise InputError(
                f"{self._path}: {name} does not compute what it did when this was written. Its "
                "code or its settings have changed. Name another folder, or delete this one."
            )
        warnings.warn(
            f"{self._path} was written by another version of sigmamem-jax or JAX, and has no "
            f"record of {name} that can be compared. It is taken to be unchanged. If you have "
            "edited it, delete that folder.",
            stacklevel=1,
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Orbax raises a bare Exception for an array it cannot read
            raise InputError(
                f"{self._path}: the checkpoint cannot be read ({excerpt(str(error), 200)}). "
                "Restore the folder from a copy, or delete it to start again."
            ) from None


def _named(carry: Carry) -> dict[str, Any]:
    return dict(zip(keys.of_leaves(carry, separator="-"), jax.tree.leaves(carry), strict=True))


@cache
def _library() -> str:
    """Digest this package's source and the version of JAX."""
    digest = hashlib.sha256(jax.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
