"""Label Studio's JSON export. Each annotator is a peer, graded by the task's ground truth."""

from collections.abc import Iterator, Mapping
from typing import Any

from sigmamem_jax.errors import InputError
from sigmamem_jax.events.answers import canonical
from sigmamem_jax.events.readers import cells
from sigmamem_jax.events.readers.options import Reading
from sigmamem_jax.events.readers.tools.logs import Log, Reply, within

NAME = "Label Studio's export"


def recognises(record: Mapping[str, Any]) -> bool:
    annotations = record.get("annotations")
    first = annotations[0] if type(annotations) is list and annotations else None
    return "data" in record and within(first, "completed_by") is not None


def replies(log: Log, reading: Reading) -> Iterator[Reply]:
    log.used = {"peer": "completed_by", "answer": "result", "gold": "ground_truth"}
    graded = False
    for record in log.each():
        annotations = [one for one in record["annotations"] if not one.get("was_cancelled")]
        gold = next((_answer(one) for one in annotations if one.get("ground_truth")), None)
        graded |= gold is not None
        task = "\n".join(value for value in record["data"].values() if isinstance(value, str))
        for annotation in (one for one in annotations if not one.get("ground_truth")):
            answer = _answer(annotation)
            yield {
                "id": record.get("id"),
                "task": task,
                "gold": gold,
                "peer": within(annotation, "completed_by", "email") or annotation["completed_by"],
                "answer": answer,
                "correct": None if gold is None else canonical(answer) == canonical(gold),
                "seconds": annotation.get("lead_time"),
                "fields": record | annotation,
            }
    if not graded:
        raise InputError(
            f"{log.name}: this is {NAME}, and no annotation is marked as the ground truth. Mark "
            "some in Label Studio, and export it again."
        )


def _answer(annotation: Mapping[str, Any]) -> str:
    """Return all that was chosen or marked, in an order that does not depend on the annotator."""
    values = (part["value"] for part in annotation["result"])
    marks = (value.get("choices") or [cells.text([*value.items()])] for value in values)
    return "; ".join(sorted(mark for group in marks for mark in group))
