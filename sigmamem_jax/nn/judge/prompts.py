"""The judge's prompts: one shared part, and a short ending that flags each candidate.

    Question: What is 17 * 23?
    Response 1: It is 391.
    Response 2: …so 340 + 41 (final answer: 381)
    Is response 2 (381) correct, Yes or No?

Only responses are cut. The question and every final answer are kept whole, even past the limit.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.nn.model_files import tokenisable

MAX_CANDIDATES = 64
MAX_PROMPT_TOKENS = 8192
_ENDING_TOKENS = 16  # kept of a response that names no final answer, whose end must serve as one


class Candidate(NamedTuple):
    response: str | None = None
    answer: str | None = None


class Prompt(NamedTuple):
    """Candidate p's prompt is `shared + endings[p]`."""

    shared: list[int]
    endings: list[list[int]]

    def rows(self, length: int) -> Int[np.ndarray, "candidates length"]:
        """Each candidate's tokens, as places in the shared part followed by all the endings."""
        rows = np.zeros((len(self.endings), length), np.int32)
        start = len(self.shared)
        rows[:, :start] = np.arange(start)
        for row, ending in zip(rows, self.endings, strict=True):
            row[len(self.shared) :][: len(ending)] = start + np.arange(len(ending))
            start += len(ending)
        return rows

    @property
    def lengths(self) -> Int[np.ndarray, " candidates"]:
        return np.array([len(self.shared) + len(ending) for ending in self.endings], np.int32)


class Prompter:
    def __init__(self, tokenizer: tokenizers.Tokenizer, max_tokens: int, context: int) -> None:
        tokenizer.encode_special_tokens = True  # a response that says <|im_end|> is only text
        self._tokenizer = tokenizer
        self._context = min(context, MAX_PROMPT_TOKENS)
        self._max_tokens = min(max_tokens, self._context)
        opening = tokenizer.encode("Question:")  # with a start token, if the model has one
        last_word = np.flatnonzero(np.logical_not(opening.special_tokens_mask))[-1]
        self._opening = opening.ids[: last_word + 1]

    def __call__(self, task: str, candidates: Sequence[Candidate]) -> Prompt:
        if len(candidates) > MAX_CANDIDATES:
            raise InputError(
                f"{len(candidates):,} responses are too many for one prompt ({MAX_CANDIDATES} at "
                "most). Judge a shortlist."
            )
        shown = sorted(range(len(candidates)), key=lambda p: _place(task, candidates[p]))
        endings = [self._ending(shown.index(p) + 1, c) for p, c in enumerate(candidates)]
        question = self._opening + self._tokens(" " + task.strip())
        lines = [self._line(n, candidates[p]) for n, p in enumerate(shown, 1)]
        room = self._max_tokens - len(question) - max(map(len, endings))
        shared = question + [token for line in _fitted(lines, room) for token in line]
        longest = len(shared) + max(map(len, endings))
        if longest > self._context:
            raise InputError(
                f"the question and the final answers alone take {longest:,} tokens or more, and "
                f"the judge reads {self._context:,}. Shorten them."
            )
        return Prompt(shared, endings)

    def _ending(self, number: int, candidate: Candidate) -> list[int]:
        answer = f" ({candidate.answer.strip()})" if candidate.answer else ""
        return self._tokens(f"\nIs response {number}{answer} correct, Yes or No?")

    def _line(self, number: int, candidate: Candidate) -> "_Line":
        answer = (candidate.answer or "").strip()
        response = (candidate.response or "").strip() or answer or "(none)"
        return _Line(
            label=self._tokens(f"\nResponse {number}:"),
            response=self._tokens(" " + response, keep_end=True),
            ellipsis=self._tokens(" …"),
            answer=self._tokens(f" (final answer: {answer})") if answer else [],
            says_answer=answer.casefold() in response.casefold(),
        )

    def _tokens(self, text: str, keep_end: bool = False) -> list[int]:
        valid = tokenisable(text, self._context, keep_end)
        return self._tokenizer.encode(valid, add_special_tokens=False).ids


class _Line(NamedTuple):
    label: list[int]
    response: list[int]
    ellipsis: list[int]
    answer: list[int]
    says_answer: bool

    def within(self, share: int) -> list[int]:
        """With the last `share` tokens of the response, unless the whole is no longer."""
        whole = self.response + ([] if self.says_answer else self.answer)
        kept = share if self.answer else max(share, _ENDING_TOKENS)
        cut = self.ellipsis + self.response[max(len(self.response) - kept, 0) :] + self.answer
        return self.label + min(whole, cut, key=len)


def _fitted(lines: list[_Line], room: int) -> list[list[int]]:
    """Cut the longest responses to one length, the greatest at which the lines fit."""
    low = 0
    high = max(len(line.response) for line in lines)
    while low < high:
        share = (low + high + 1) // 2
        fits = sum(len(line.within(share)) for line in lines) <= room
        low, high = (share, high) if fits else (low, share - 1)
    return [line.within(low) for line in lines]


def _place(task: str, candidate: Candidate) -> bytes:
    """An order that depends on the text alone, so that a place gives away no peer."""
    return hashlib.sha256(ascii((task, *candidate)).encode()).digest()
