"""XLA's compiler for an H100, on a machine with no GPU, and counts of what its programs would do.

It needs `jax[cuda13]` 0.11.2 and JAX_PLATFORMS=cpu. No cache is modelled and nothing is timed.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

import jax
import numpy as np
from jax.experimental import topologies

BYTES_A_SECOND = 3e12
PRODUCT_FLOPS = 790e12  # in bfloat16, on the tensor cores
OTHER_FLOPS = 60e12  # in float32

_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 << 20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 1 << 16,
    "registers_per_core_limit": 1 << 16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
_BOOKKEEPING = re.compile(
    "parameter|constant|(get-)?tuple.*|bitcast|opt-barrier|after-all|add-dependency|.*-done"
)
_MOVING = re.compile("broadcast|reshape|transpose|.*slice|gather|concatenate|pad|iota|copy|reverse")
_COLLECTIVE = re.compile("all-.*|collective-.*|reduce-scatter.*")
_LINE = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)")


@cache
def mesh(count):
    fields = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    description = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 } "
        f"gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {fields} }}"
    )
    found = topologies.get_topology_desc(
        platform="cuda", target_config=description, topology=f"1x1x{count}"
    )
    return jax.sharding.Mesh(np.array(found.devices), ("peers",))


def counts(function, *arguments, devices=1):
    """Compile a call with arguments of these shapes, and count what one device would do."""
    everywhere = jax.sharding.NamedSharding(mesh(devices), jax.P())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=everywhere),
        jax.eval_shape(lambda *given: given, *arguments),
    )
    return Module(jax.jit(function).lower(*shapes).compile().as_text()).counts()


@dataclass(frozen=True)
class Operation:
    name: str
    shape: str
    kind: str
    operands: list[str]
    attributes: str

    @property
    def arrays(self):
        """The bytes of an element, and the dimensions, of each array that it returns."""
        found = re.findall(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", self.shape)
        return [
            (int(bits or 8) / 8, [*map(int, re.findall(r"\d+", dims))]) for _, bits, dims in found
        ]

    @property
    def bytes(self):
        return sum(width * math.prod(dims) for width, dims in self.arrays)

    @property
    def elements(self):
        return sum(math.prod(dims) for _, dims in self.arrays)

    def called(self, role):
        return re.search(role + r"=%([\w.-]+)", self.attributes)[1]


class Module:
    """An optimised HLO module, read from its text."""

    def __init__(self, text):
        self.computations = {}
        for block in re.finditer(r"^(ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", text, re.S | re.M):
            is_entry, name, body = block.groups()
            lines = filter(None, map(_LINE.fullmatch, body.splitlines()))
            self.computations[name] = {
                line[1]: Operation(*line.groups()[:3], re.findall(r"%([\w.-]+)", line[4]), line[5])
                for line in lines
            }
            if is_entry:
                self.entry = name

    def counts(self, name=None):
        """A loop counts for all its trips, and a conditional for its cheaper branch."""
        computation = self.computations[name or self.entry]
        total = Counter()
        for operation in computation.values():
            if operation.kind == "while":
                known = re.search(r'known_trip_count":\{"n":"(\d+)', operation.attributes)
                body = self.counts(operation.called("body"))
                trips = int(known[1]) if known else 1
                total.update({key: trips * value for key, value in body.items()})
                total["host_waits"] += not known
            elif operation.kind == "conditional":
                named = re.findall(r"%([\w.-]+)", operation.attributes)
                branches = [self.counts(one) for one in named if one in self.computations]
                total.update(min(branches, key=lambda branch: branch["bytes"]))
                total["host_waits"] += 1
            elif operation.kind == "call":
                total.update(self.counts(operation.called("to_apply")))
            elif not _BOOKKEEPING.fullmatch(operation.kind):
                total.update(self._of_kernel(operation, computation))
        return total

    def _of_kernel(self, operation, computation):
        if operation.kind.startswith("fusion"):
            body = self.computations[operation.called("calls")]
            return self._arithmetic(body) + Counter(launches=1, bytes=_traffic(body))
        read = sum(computation[name].bytes for name in operation.operands)
        found = Counter(launches=1, bytes=read + operation.bytes)
        if _COLLECTIVE.fullmatch(operation.kind):
            found.update(collectives=1, exchanged_bytes=read)
        elif "cublas" in operation.attributes:
            # The sizes of the two factors and of the result multiply to the square of the work.
            sizes = [computation[name].elements for name in operation.operands[:2]]
            found["other_flops"] = 2 * math.sqrt(math.prod(sizes + operation.arrays[0][1]))
        return found

    def _arithmetic(self, body):
        total = Counter()
        for operation in body.values():
            if operation.kind == "fusion":
                total += self._arithmetic(self.computations[operation.called("calls")])
            elif operation.kind == "dot":
                axes = re.search(r"lhs_contracting_dims=\{([\d,]*)", operation.attributes)[1]
                [(_, left)] = body[operation.operands[0]].arrays
                depth = math.prod(left[int(axis)] for axis in re.findall(r"\d+", axes))
                is_split = "bf16_bf16_f32_x3" in operation.attributes
                flops = 2 * depth * operation.elements
                total.update(product_flops=3 * flops * is_split, other_flops=flops * (not is_split))
            elif operation.kind == "reduce":
                total["other_flops"] += sum(body[name].elements for name in operation.operands)
            elif not (_BOOKKEEPING.fullmatch(operation.kind) or _MOVING.fullmatch(operation.kind)):
                total["other_flops"] += operation.elements
        return total


def _traffic(body):
    """Return the bytes that a fused kernel moves. A slice or an update counts for its own size."""

    def readers(name):
        for operation in body.values():
            if name in operation.operands and operation.kind == "bitcast":
                yield from readers(operation.name)
            elif name in operation.operands:
                yield operation, operation.operands[0] == name

    total = [*body.values()][-1].bytes
    for parameter in (one for one in body.values() if one.kind == "parameter"):
        read = 0
        for reader, is_first in readers(parameter.name):
            if is_first and reader.kind in ("dynamic-update-slice", "scatter"):
                update = body[reader.operands[-1 if reader.kind == "scatter" else 1]]
                total = max(total - parameter.bytes, 0) + update.bytes
            elif is_first and reader.kind in ("slice", "dynamic-slice", "gather"):
                read += reader.bytes
            else:
                read += parameter.bytes
        total += min(read, parameter.bytes)
    return total
