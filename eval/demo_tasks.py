"""The tasks of the demo stream: seeded generators whose answers a program can check."""

import random
import re
from collections.abc import Callable
from typing import NamedTuple

NUMBER = r"-?\d+(?:\.\d+)?"

NAMES = "Ada Ben Chen Dara Eli Farah Gus Hana Ivan Jo Kofi Lena Mia Noor Omar Priya".split()
CITIES = "Oslo Lima Cairo Paris Tokyo Delhi Rome Quito Perth Dublin Lagos Seoul".split()
JOBS = "nurse pilot baker teacher farmer lawyer painter dentist".split()
PETS = "dog cat rabbit parrot horse turtle".split()
SUBJECTS = "film book meal hotel concert phone game course album service".split()
PRAISE = "wonderful superb delightful excellent charming brilliant enjoyable flawless".split()
BLAME = "awful dull dreadful disappointing tedious terrible shoddy forgettable".split()
KINDS = {
    "animal": "tiger otter camel eagle shark goat zebra frog".split(),
    "fruit": "mango pear cherry plum lemon peach melon banana".split(),
    "tool": "hammer wrench drill chisel shovel saw pliers axe".split(),
    "vehicle": "truck bus tram van scooter tractor ferry taxi".split(),
    "instrument": "violin flute piano trumpet harp cello drum guitar".split(),
}
SEQUENCES = {
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split(),
    "month": (
        "January February March April May June July August September October November December"
    ).split(),
}


class Task(NamedTuple):
    text: str
    gold: str
    pattern: str  # what an answer to this task looks like

    def extract(self, response: str) -> str | None:
        """The first thing in the response, after any equals sign, that looks like an answer."""
        found = re.search(self.pattern, response.rpartition("=")[2], re.IGNORECASE)
        return found.group().lower() if found else None


def one_of(words: list[str]) -> str:
    return rf"\b(?:{'|'.join(words)})\b"


def arithmetic(rng: random.Random) -> Task:
    small, large = rng.randint(2, 12), rng.randint(12, 60)
    factor = rng.randint(2, 12)
    text, value = rng.choice(
        [
            (f"{large} + {small}", large + small),
            (f"{large} - {small}", large - small),
            (f"{small} * {factor}", small * factor),
        ]
    )
    return Task(f"What is {text}?", str(value), NUMBER)


def reading(rng: random.Random) -> Task:
    people, cities = rng.sample(NAMES, 2), rng.sample(CITIES, 2)
    jobs, pets = rng.sample(JOBS, 2), rng.sample(PETS, 2)
    passage = " ".join(
        f"{person}, a {job} from {city}, has a {pet}."
        for person, job, city, pet in zip(people, jobs, cities, pets, strict=True)
    )
    i = rng.randrange(2)
    question, gold, options = rng.choice(
        [
            (f"Where is the {jobs[i]} from?", cities[i], CITIES),
            (f"Who has a {pets[i]}?", people[i], NAMES),
            (f"What is the job of the {pets[i]}'s owner?", jobs[i], JOBS),
        ]
    )
    return Task(f"{passage} {question}", gold.lower(), one_of(options))


def sentiment(rng: random.Random) -> Task:
    liked, subject = rng.random() < 0.5, rng.choice(SUBJECTS)
    verdict, opposite = (rng.choice(w) for w in ((PRAISE, BLAME) if liked else (BLAME, PRAISE)))
    review = rng.choice(
        [
            f"The {subject} was {verdict}.",
            f"The {subject} was far from {opposite}.",
            f"I expected the {subject} to be {opposite}, but it was {verdict}.",
        ]
    )
    return Task(
        f'Review: "{review}" Is this review positive or negative?',
        "positive" if liked else "negative",
        one_of(["positive", "negative"]),
    )


def code(rng: random.Random) -> Task:
    values = rng.sample(range(1, 30), rng.randint(2, 4))
    expression, value = rng.choice(
        [
            (f"len({values})", len(values)),
            (f"max({values})", max(values)),
            (f"min({values})", min(values)),
            (f"{values}[0]", values[0]),
            (f"abs(-{values[0]})", values[0]),
        ]
    )
    return Task(f"What number does the Python code {expression} return?", str(value), NUMBER)


def categories(rng: random.Random) -> Task:
    kinds = rng.sample(sorted(KINDS), 3)
    words = [rng.choice(KINDS[kind]) for kind in kinds]
    i = rng.randrange(3)
    article = "an" if kinds[i][0] in "aeiou" else "a"
    text = f"Which of these is {article} {kinds[i]}: {words[0]}, {words[1]} or {words[2]}?"
    return Task(text, words[i], one_of(words))


def sequences(rng: random.Random) -> Task:
    if rng.random() < 0.1:
        unit = rng.choice(sorted(SEQUENCES))
        names, step = SEQUENCES[unit], rng.choice([-1, 1])
        i = rng.randrange(len(names))
        text = f"Which {unit} comes {'after' if step > 0 else 'before'} {names[i]}?"
        return Task(text, names[(i + step) % len(names)].lower(), one_of(names))
    start, step = rng.randint(1, 60), rng.choice([1, 2, 3, 4, 5, 10])
    shown = ", ".join(str(start + i * step) for i in range(4))
    return Task(f"Which number comes next: {shown}?", str(start + 4 * step), NUMBER)


DOMAINS: dict[str, Callable[[random.Random], Task]] = {
    make.__name__: make for make in (arithmetic, reading, sentiment, code, categories, sequences)
}


def generate(count: int, seed: int) -> list[tuple[str, Task]]:
    """`count` distinct tasks with their domains, in equal shares and shuffled."""
    rng = random.Random(seed)
    tasks: dict[str, tuple[str, Task]] = {}
    while len(tasks) < count:
        domain = list(DOMAINS)[len(tasks) % len(DOMAINS)]
        task = DOMAINS[domain](rng)
        tasks.setdefault(task.text, (domain, task))
    return rng.sample(list(tasks.values()), count)
