"""The parts of a page, and their rendering. The template escapes every text."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

import jinja2

from sigmamem_jax._base.texts import printable


class Answer(NamedTuple):
    """To the page's first question, for one rule."""

    title: str
    figure: str
    verdict: str  # better, level, worse or unknown
    detail: str


class Cell(NamedTuple):
    text: str
    colour: str = ""
    hint: str = ""
    strong: bool = False


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Cell]]]
    slanted: bool = False  # for many columns with long names
    explained: bool = False  # the last column is words
    folded: str = ""  # the line to click on, if it starts hidden


@dataclass(frozen=True)
class Picture:
    address: str  # a data URL
    description: str
    wide: bool = False  # On a narrow screen it scrolls, and does not shrink.


class Bars(NamedTuple):
    """A small chart over time, which the browser draws."""

    title: str
    top: str  # the figure that a full bar stands for
    shares: Sequence[float | None]  # of that; None where there is no figure
    hints: Sequence[str]
    start: str
    end: str


class Kind(NamedTuple):
    """Of task, that a peer is strong or weak at."""

    strong: bool
    summary: str
    examples: Sequence[str]


@dataclass(frozen=True)
class Card:
    peer: str
    summary: str
    kinds: Sequence[Kind]


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    pictures: Sequence[Picture] = ()
    grids: Sequence[Grid] = ()
    cards: Sequence[Card] = ()
    lines: Sequence[str] = ()
    bars: Sequence[Bars] = ()


@dataclass(frozen=True)
class Page:
    about: str
    headline: str
    answers: Sequence[Answer]
    cautions: Sequence[str]  # A line break in one is kept.
    sections: Sequence[Section]
    lead: str = ""
    refresh: int = 0  # seconds


def render(page: Page) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,  # not markup
    )
    source = (resources.files(__package__) / "page.html").read_text("utf-8")
    return environment.from_string(source).render(page=page)
