"""An Orbax checkpointer for one process's own arrays, even under `jax.distributed`.

By default Orbax waits for every process, and writes NumPy arrays on process 0 only.
"""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import Shaped
from orbax.checkpoint._src.serialization import tensorstore_utils


class _OnAnyProcess(ocp.type_handlers.NumpyHandler):  # type: ignore[misc]
    async def serialize(
        self, values: Sequence[Shaped[np.ndarray, "..."]], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        # Every write ends before an error is raised, so none is left to touch the folder later.
        for error in await asyncio.gather(*map(self._write, values, infos), return_exceptions=True):
            if error:
                raise error
        return []

    async def _write(self, value: Shaped[np.ndarray, "..."], info: Any) -> None:
        await info.await_path_creation()
        spec = tensorstore_utils.build_array_write_spec(
            info=info,
            global_shape=value.shape,
            local_shape=value.shape,
            dtype=value.dtype,
            use_ocdbt=True,
            process_index=0,
        )
        await self._open_and_write(value, spec.json, info.ts_context)


def checkpointer() -> Any:
    this = ocp.multihost.process_index()
    alone = ocp.options.MultiprocessingOptions(this, {this}, secrets.token_hex(8))
    types = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _OnAnyProcess()),
        (jax.Array, ocp.type_handlers.ArrayHandler()),  # unused, but Orbax warns without it
    )
    handler = ocp.PyTreeCheckpointHandler(
        multiprocessing_options=alone, type_handler_registry=types
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
