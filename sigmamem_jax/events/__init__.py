"""Events: a task, the peers' answers, and labels for some or all of them."""

from importlib import resources

from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.counterfactual import counterfactual
from sigmamem_jax.events.origin import Origin
from sigmamem_jax.events.readers.reading import read_events
from sigmamem_jax.events.records import from_records, to_records
from sigmamem_jax.events.stream import Stream
from sigmamem_jax.events.writing import write_events

__all__ = [
    "Origin",
    "Stream",
    "canonical",
    "counterfactual",
    "demo_stream",
    "from_records",
    "read_events",
    "to_records",
    "write_events",
]


def demo_stream() -> Stream:
    """2,000 generated tasks in six domains, answered by four small open models."""
    with resources.as_file(resources.files("sigmamem_jax") / "data" / "demo.jsonl.gz") as path:
        return read_events(path)
