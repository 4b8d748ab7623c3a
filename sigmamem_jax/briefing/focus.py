"""Focus: an agent replaces a stretch of its own messages with what it learned in them."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from sigmamem_jax._base import checks
from sigmamem_jax.briefing import admitting
from sigmamem_jax.errors import InputError

if TYPE_CHECKING:
    from sigmamem_jax.briefing.revalidator import Revalidator

Message = dict[str, Any]

_DONE = "The messages since start_focus are replaced by what you learned."
_KNOWLEDGE = "Knowledge, from your earlier work. Facts that may have gone stale are left out."
_REMINDER = (
    "Reminder: call complete_focus when you have finished looking into something, and start_focus "
    "before you look into the next thing."
)


class _Start(BaseModel):
    goal: str = Field(description="What you want to find out.")


class _Complete(BaseModel):
    summary: str = Field(description="What you tried, and how that went.")
    facts: dict[str, str] = Field({}, description="Each checkable fact, under a short name.")


_TOOLS: dict[str, tuple[type[BaseModel], str]] = {
    "start_focus": (_Start, "Mark the start of looking into something."),
    "complete_focus": (_Complete, "Keep what you learned, and drop the messages since the mark."),
}


class _Turn(NamedTuple):
    """A message with the results of its tool calls. They are kept or dropped together."""

    message: Message
    results: dict[str, Message]

    @property
    def calls(self) -> list[Message]:
        return self.message.get("tool_calls") or []

    @property
    def answered(self) -> bool:
        return all(call["id"] in self.results for call in self.calls)


class Focus:
    """Two tools that shorten an agent's OpenAI-style messages, and fill its briefing.

    Args:
        briefing: the `Revalidator` that takes the facts, and decides which are still shown.
        remind_after: so many tool calls without either tool bring a reminder.

    Example:
        focus, messages = Focus(Revalidator()), [{"role": "user", "content": "Fix the build."}]
        reply = client.chat.completions.create(
            model=model, messages=focus.prompt(messages), tools=[*my_tools, *focus.tools]
        )
    """

    def __init__(self, briefing: "Revalidator", remind_after: int = 12) -> None:
        checks.count("remind_after", remind_after)
        self._briefing = briefing
        self._remind_after = remind_after

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The schemas of `start_focus` and `complete_focus`."""
        return [
            {
                "type": "function",
                "function": {
                    "name": name,
                    "description": text,
                    "parameters": kind.model_json_schema(),
                },
            }
            for name, (kind, text) in _TOOLS.items()
        ]

    def result(self, call: Any) -> Message | None:
        """Run a call of either tool, and give the message that answers it. None for other tools.

        Args:
            call: one of an assistant message's `tool_calls`.
        """
        call = _plain(call)
        name = _name(call)
        if name not in _TOOLS:
            return None
        try:
            content = getattr(self, name)(**vars(_arguments(call)))
        except (ValidationError, InputError) as error:
            content = f"Error: {error}"
        return {"role": "tool", "tool_call_id": call["id"], "content": content}

    def start_focus(self, goal: str) -> str:
        """The first tool. Its call, in the messages, is the mark.

        Args:
            goal: what the agent wants to find out.
        """
        return "Marked. Call complete_focus when you have found out."

    def complete_focus(self, summary: str, facts: dict[str, str]) -> str:
        """The second tool. Each fact becomes an item, or the next version of one.

        A fact that was retired, or that a trusted source has denied, is not brought back.

        Args:
            summary: what was tried. It is shown for as long as all of its facts are.
            facts: name → text.
        """
        if not all(name.strip() for name in facts):
            raise InputError("a fact's name is blank. Give each a short name.")
        briefing = self._briefing
        withdrawn = []
        with briefing._now() as registry:
            for name, text in facts.items():
                if admitting.is_withdrawn(registry, name, text):
                    withdrawn.append(name)
                elif name in registry.by_name:
                    briefing.repair(name, text)
                else:
                    briefing.add(name, text)
        if withdrawn:
            return f"{_DONE} These facts are retired or denied, and were not kept: {withdrawn}"
        return _DONE

    def prompt(self, messages: Iterable[Any]) -> list[Message]:
        """What to send: without the completed stretches, with the Knowledge block and any reminder.

        System and user messages are always kept, and so is the result of every call that is.

        Args:
            messages: the whole conversation, which is not changed.
        """
        turns, learned = _compacted(_turns(messages))
        kept = [one for turn in turns for one in (turn.message, *turn.results.values())]
        facts = self._briefing.briefing()
        notes = [one.summary for one in learned if one.facts.items() <= facts.items()]
        if facts or notes:
            # In the user's role: what tools returned must not gain a system prompt's authority.
            block = json.dumps({"facts": facts, "notes": notes}, ensure_ascii=False)
            top = next(
                (i for i, m in enumerate(kept) if m["role"] not in ("system", "developer")),
                len(kept),
            )
            kept.insert(top, {"role": "user", "content": f"{_KNOWLEDGE}\n{block}"})
        return kept + [{"role": "user", "content": _REMINDER}] * self._is_due(turns)

    def _is_due(self, turns: Sequence[_Turn]) -> bool:
        count = 0
        for call in (call for turn in turns for call in turn.calls):
            count = 0 if _name(call) in _TOOLS else count + 1
        return count >= self._remind_after and turns[-1].answered


def _turns(messages: Iterable[Any]) -> list[_Turn]:
    turns: list[_Turn] = []
    callers: dict[str, _Turn] = {}
    for message in map(_plain, messages):
        if message["role"] == "tool" and message.get("tool_call_id") in callers:
            callers[message["tool_call_id"]].results[message["tool_call_id"]] = message
        else:
            turns.append(_Turn(message, {}))
            callers |= {call["id"]: turns[-1] for call in turns[-1].calls}
    return turns


def _compacted(turns: list[_Turn]) -> tuple[list[_Turn], list[Any]]:
    kept = list[_Turn]()
    learned = []
    mark = None
    for turn in turns:
        closing = {
            id for id, result in turn.results.items() if str(result["content"]).startswith(_DONE)
        }
        closing &= {call["id"] for call in turn.calls if _name(call) == "complete_focus"}
        if closing and turn.answered:
            learned += [_arguments(call) for call in turn.calls if call["id"] in closing]
            if mark is not None:
                kept[mark:] = [
                    one
                    for one in kept[mark:]
                    if one.message["role"] != "assistant" or not one.answered
                ]
                # The model has not yet seen the results of the calls beside the closing one.
                calls = [call for call in turn.calls if call["id"] not in closing]
                mark = None
                if not calls:
                    continue
                turn = _Turn(
                    turn.message | {"tool_calls": calls},
                    {c["id"]: turn.results[c["id"]] for c in calls},
                )
        if mark is None and any(_name(call) == "start_focus" for call in turn.calls):
            mark = len(kept)
        kept.append(turn)
    return kept, learned


def _plain(given: Any) -> Message:
    return given.model_dump(exclude_none=True) if isinstance(given, BaseModel) else dict(given)


def _name(call: Message) -> str:
    return str(call.get("function", {}).get("name"))


def _arguments(call: Message) -> BaseModel:
    return _TOOLS[_name(call)][0].model_validate_json(call["function"].get("arguments") or "{}")
