"""The formats that tools write, a module each. A log of one is never guessed at as a table.

A module has a `NAME`, `recognises(record)` and `replies(log, reading)`. See `logs.Reply`.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from sigmamem_jax.events.readers.tools import (
    battles,
    bfcl,
    helm,
    inspect_logs,
    label_studio,
    lm_eval,
    own,
    promptfoo,
    sigma_mem,
    vowpal_wabbit,
)

FORMATS = (
    own,
    sigma_mem,
    lm_eval,
    inspect_logs,
    promptfoo,
    helm,
    battles,
    vowpal_wabbit,
    bfcl,
    label_studio,
)
IN_CSV = (promptfoo, battles)


def recognising(record: Any, among: tuple[ModuleType, ...] = FORMATS) -> ModuleType | None:
    fitting = (tool for tool in among if isinstance(record, Mapping) and tool.recognises(record))
    return next(fitting, None)
