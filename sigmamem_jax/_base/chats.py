"""Chat messages as a task. The user's words count, and a system prompt does not."""

from collections.abc import Mapping
from typing import Any

# This stands before a chat's newest turn, so that an encoder can weigh that most.
BEFORE_NEWEST = "\n\u2029"


def is_chat(value: Any) -> bool:
    """Whether it is a list of messages, or of the parts of one, as OpenAI or ShareGPT has them."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(
        isinstance(item, Mapping)
        and (
            bool({"role", "content", "text"} & {*item})
            or {"from", "value"} <= {*item}
            or "type" in item
        )
        for item in value
    ) and any({"content", "text", "from", "parts"} & {*item} for item in value)


def text(messages: Any) -> str:
    """Where no message is the user's, as in a response, all but the system's count."""

    def by(*roles: str) -> list[Any]:
        return [one for one in messages if one.get("role", one.get("from")) in roles]

    system = by("system", "developer")
    said = by("user", "human") or [one for one in messages if one not in system]
    turns = list(filter(None, map(words, said)))
    if len(turns) < 2 or not by("user", "human"):
        return "\n".join(turns)
    return "\n".join(turns[:-1]) + BEFORE_NEWEST + turns[-1]


def words(part: Any) -> str:
    """Images, tools' results and hidden reasoning are left out."""
    if isinstance(part, list | tuple):
        return "\n".join(filter(None, map(words, part)))
    if not isinstance(part, Mapping):
        return "" if part is None else str(part).replace("\r\n", "\n")
    if part.get("type") in ("tool_result", "reasoning", "thinking"):
        return ""
    return words(next(filter(None, map(part.get, ("content", "text", "value", "parts"))), None))
