"""One event as a row of 32-bit words. Each array passed to a compiled call costs microseconds."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sigmamem_jax.policies.directions import Tasks
from sigmamem_jax.policies.rule import Batch, Decisions, Live

FEW = 16  # labels that a sparse write takes

Rows = np.ndarray[Any, Any]  # of `Shape.dtype`


class Shape(NamedTuple):
    slots: int
    rank: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_blank(self).dtype)

    def blank(self) -> Rows:
        """Two rows, to write and to read. As they are, they change nothing."""
        return np.frombuffer(bytearray(_blank(self).data), self.dtype)


class Reading(NamedTuple):
    """What the rules make of one task."""

    route: int
    vote: int
    vote_confidence: float
    terms: Float[np.ndarray, "terms slots"]  # in the order of `TERMS`


TERMS = ("probability", "evidence", "cost", "charge", "bonus", "propensity")


def batch(words: Int[Array, " words"], shape: Shape, sparse: bool) -> Batch:
    def field(name: str) -> Array:
        kind, offset = shape.dtype.fields[name][:2]  # type: ignore[index]
        part = words[offset // 4 : (offset + kind.itemsize) // 4].reshape(1, *kind.shape)
        return jax.lax.bitcast_convert_type(part, kind.base)

    graded = field("graded") if sparse else None
    return Batch(
        clock=field("clock"),
        tasks=Tasks(field("coordinates"), field("variances")),
        present=field("present") > 0,
        labels=field("labels"),
        costs=field("costs"),
        groups=field("groups"),
        kinds=field("kinds"),
        chance=field("chance"),
        live=Live(field("late") > 0, field("age"), field("asked") > 0, graded),
    )


def pack(
    decided: dict[str, Decisions], costs: Float[Array, " slots"]
) -> Float[Array, "rows slots"]:
    routed = decided["route"]
    voted = decided.get("vote", routed)
    assert routed.terms is not None
    terms: Any = (routed.probabilities, routed.evidence, costs[None], routed.terms.charges)
    choices: Any = (routed.peer, voted.peer, voted.confidence)
    header = jnp.concatenate([choice.astype(costs.dtype) for choice in choices])
    header = jnp.pad(header, (0, len(costs) - len(header)))[None]
    return jnp.concatenate([header, *terms, routed.terms.bonus, routed.terms.propensities])


def unpack(packed: Float[Array, "rows slots"]) -> Reading:
    rows = np.array(packed)
    route, vote, confidence = rows[0, :3].tolist()
    return Reading(int(route), int(vote), confidence, rows[1:])


@functools.cache
def _blank(shape: Shape) -> Rows:
    fields: dict[str, tuple[type, tuple[int, ...], float]] = {
        "clock": (np.int32, (), 0),
        "chance": (np.float32, (), 0),
        "late": (np.int32, (), 1),
        "age": (np.float32, (), 0),
        "coordinates": (np.float32, (shape.rank,), 0),
        "variances": (np.float32, (shape.rank,), 0),
        "graded": (np.int32, (FEW,), shape.slots),
        "present": (np.int32, (shape.slots,), 0),
        "asked": (np.int32, (shape.slots,), 0),
        "labels": (np.float32, (shape.slots,), np.nan),
        "costs": (np.float32, (shape.slots,), np.nan),
        "groups": (np.int32, (shape.slots,), -1),
        "kinds": (np.int32, (shape.slots,), 0),
    }
    rows = np.empty(2, [(name, kind, size) for name, (kind, size, _) in fields.items()])
    for name, (_, _, value) in fields.items():
        rows[name] = value
    return rows
