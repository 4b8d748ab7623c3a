"""Keep a briefing about real files and flags true while they change, on 12 checks in 100 steps."""

import json
import random
import tempfile
from pathlib import Path

from sigmamem_jax import Revalidator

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


def run(folder, budget, steps=600):
    """The revalidator, and the share of tasks that were given a true fact."""
    (folder / "v0").mkdir(parents=True)
    (folder / "flags.json").write_text(json.dumps(dict.fromkeys(FLAGS, 0)))
    for name in FILES:
        (folder / f"v0/{name}.txt").touch()

    revalidator, rng, right = Revalidator(budget), random.Random(0), 0
    for name in NAMES:
        revalidator.add(name, look(folder, name))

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
    return revalidator, right / steps


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        revalidator, kept = run(Path(scratch, "kept"), budget=12)
        _, neglected = run(Path(scratch, "neglected"), budget=0)
    print(f"Tasks given a true fact: {kept:.0%}, and with no checks {neglected:.0%}.")
    for name in revalidator.items:
        status = revalidator.status(name)
        print(
            f"{status.text:22} version {status.version}, {status.state}, {status.stale:.0%} stale"
        )
