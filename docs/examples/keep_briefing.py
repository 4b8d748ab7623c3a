"""Keep a briefing about real files and flags true while they change, on 12 checks in 100 steps.

A scripted agent first explores to find the facts, with Focus, and then works from them.
"""

import json
import random
import re
import tempfile
from pathlib import Path

from sigmamem_jax import Revalidator
from sigmamem_jax.briefing import Focus

FILES, FLAGS = ["report", "schema", "notes"], ["cache", "debug", "retries"]
NAMES = [name for pair in zip(FILES, FLAGS, strict=True) for name in pair]


def look(folder, name):
    """What is true now. This is the action that costs."""
    if name in FLAGS:
        return f"{name} is {json.loads((folder / 'flags.json').read_text())[name]}"
    return f"{name} is in {next(folder.glob(f'*/{name}.txt')).parent.name}/"


def change(folder, name, step):
    """Somebody else moves a file or sets a flag, and tells no one."""
    if name in FLAGS:
        flags = folder / "flags.json"
        flags.write_text(json.dumps(json.loads(flags.read_text()) | {name: step}))
    else:
        (folder / f"v{step}").mkdir(exist_ok=True)
        next(folder.glob(f"*/{name}.txt")).rename(folder / f"v{step}/{name}.txt")


def explore(folder, focus):
    """Yield the conversation at each point where a model would be called."""
    messages = [
        {"role": "system", "content": "You maintain this project."},
        {"role": "user", "content": "Find out where things are, and then do the tasks."},
    ]
    log = "".join(f"{n:04} worker started, and found nothing to do\n" for n in range(20))
    for name in NAMES:
        script = [("start_focus", {"goal": f"Find {name}."}), *[("read_log", {})] * 3]
        found = {"summary": f"The logs do not name {name}.", "facts": {name: look(folder, name)}}
        for tool, arguments in [*script, ("look", {"name": name}), ("complete_focus", found)]:
            yield messages
            function = {"name": tool, "arguments": json.dumps(arguments)}
            call = {"id": f"call{len(messages)}", "type": "function", "function": function}
            output = look(folder, name) if tool == "look" else log
            result = focus.result(call) or {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": output,
            }
            messages += [{"role": "assistant", "tool_calls": [call]}, result]


def tokens(*parts):
    """Roughly: words and punctuation marks."""
    return len(re.findall(r"\w+|[^\w\s]", json.dumps(parts)))


def run(folder, budget, steps=600):
    """The revalidator, the share of tasks given a true fact, and the share of tokens saved."""
    (folder / "v0").mkdir(parents=True)
    (folder / "flags.json").write_text(json.dumps(dict.fromkeys(FLAGS, 0)))
    for name in FILES:
        (folder / f"v0/{name}.txt").touch()

    revalidator, rng, right = Revalidator(budget), random.Random(0), 0
    focus, sent, unfocused = Focus(revalidator), 0, 0
    for messages in explore(folder, focus):
        sent += tokens(focus.prompt(messages), focus.tools)
        # An agent without Focus would make neither its calls nor the requests that return them.
        plain = [m for i, m in enumerate(messages) if i < 2 or 2 <= (i - 2) % 12 < 10]
        unfocused += tokens(plain) * (2 <= (len(messages) - 2) % 12 < 10)

    for step in range(1, steps + 1):
        if rng.random() < 0.04:
            change(folder, rng.choice(NAMES), step)

        [needed] = rng.choices(NAMES, [1 / rank for rank in range(1, len(NAMES) + 1)])
        while check := revalidator.next_check(before=[needed]):
            truth = look(folder, check.item)
            if check.grade == "repair":
                revalidator.repair(check, truth)
            else:
                revalidator.report(check, stale=truth != revalidator.status(check.item).text)

        fact = revalidator.use(needed)
        worked = fact == look(folder, needed)  # stands for doing the task
        if fact and needed in FILES:  # a missing file shows at once, and a wrong flag does not
            revalidator.receipt(needed, stale=not worked)
        revalidator.step(reward=worked)
        right += worked
    return revalidator, right / steps, 1 - sent / unfocused


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        revalidator, kept, saved = run(Path(scratch, "kept"), budget=12)
        _, neglected, _ = run(Path(scratch, "neglected"), budget=0)
    print(f"Focus saved {saved:.0%} of the tokens sent while exploring.")
    print(f"Tasks given a true fact: {kept:.0%}, and with no checks {neglected:.0%}.")
    for name in revalidator.items:
        status = revalidator.status(name)
        print(
            f"{status.text:22} version {status.version}, {status.state}, {status.stale:.0%} stale"
        )
