"""How alike an event's answers are, when they are phrases or sentences.

An answer is like another by how much of the other it contains: the square root of the share of the
other's words, by weight. Words of the task and common words weigh nothing, and names and numbers
weigh most.

Each answer is compared with the event's eight commonest, which are its witnesses, so the time grows
only with the number of answers. Its code has an octal digit for each witness: 7 if it is that very
answer, and otherwise its likeness to that one in sixths.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

WITNESSES = 8
ITSELF = 7
_LONGEST = 2000  # characters that are read of an answer or a task
_STEM = 5  # letters by which words are compared, so that their endings do not matter
_NAME_WEIGHT = 4.0
_SHORT = 6  # words; two answers of which one is so short differ if their numbers do

_HAN = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"-?\d+(?:[.,/:]\d+)*|[{_HAN}]|[A-Z]?[a-z]+(?![^\W\d_A-Z])|[^\W\d_{_HAN}]+")
_PROSE = re.compile(rf"[^\W\d_]{{2}}[,.:;]? +[^\W\d_]{{2}}|[{_HAN}]{{4}}")
_COMMON = frozenset(
    """about according after also an and answer are as at based be been before but by called can
    could did do does for from had has have he her him his however in into is it its known may most
    not of on one or other she so some such than that the their them there these they this to was we
    were what when where which while who will with would you""".split()
)

Words = dict[str, float]


def is_prose(answer: str) -> bool:
    """Letters, numbers and formulas are not, so two of those are never alike."""
    return bool(_PROSE.search(answer, 0, _LONGEST))


def codes(answers: Sequence[str | None], task: str) -> Int[np.ndarray, " peers"]:
    """Return each peer's code. Peers that gave the same answer must be given the same text."""
    distinct = [text for text, _ in Counter(filter(None, answers)).most_common()]
    prose = {text: is_prose(text) for text in distinct}
    if len(distinct) < 2 or not any(prose.values()):
        return np.zeros(len(answers), np.int32)
    asked = _words(task[-_LONGEST:])
    words = {
        text: {
            stem: weight for stem, weight in _words(text[:_LONGEST]).items() if stem not in asked
        }
        for text in distinct
    }
    found: Counter[str | None] = Counter()
    for place, witness in enumerate(distinct[:WITNESSES]):
        found[witness] += ITSELF << 3 * place
        for text in distinct:
            if text != witness and (prose[text] or prose[witness]):
                sixths = round((ITSELF - 1) * _likeness(words[text], words[witness]))
                found[text] += sixths << 3 * place
    return np.array([found[text] for text in answers], np.int32)


@functools.lru_cache(maxsize=1024)
def _words(text: str) -> Words:
    found: Words = {}
    for word in _WORD.findall(text):
        folded = word.casefold()
        if word[-1].isdigit():
            found[word.replace(",", "")] = _NAME_WEIGHT
        elif folded not in _COMMON and (len(word) > 1 or not word.isascii()):
            stem = folded[:_STEM]
            found[stem] = max(found.get(stem, 1.0), _NAME_WEIGHT * word[0].isupper())
    return found


def _likeness(first: Words, second: Words) -> float:
    shared = first.keys() & second.keys()
    if not shared:
        return 0.0
    if min(len(first), len(second)) <= _SHORT:
        mine, theirs = ({word for word in one if word[-1].isdigit()} for one in (first, second))
        if mine - theirs and theirs - mine:
            return 0.0
    weight = sum(min(first[word], second[word]) for word in shared)
    return math.sqrt(weight / sum(second.values()))
