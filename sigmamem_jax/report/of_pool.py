"""The page of `sigmamem pool`, whose sections an evaluation's page has too."""

import numpy as np
from jaxtyping import Float
from scipy.sparse.linalg import svds

from sigmamem_jax._base import columns
from sigmamem_jax._base.texts import shortened
from sigmamem_jax.events.origin import counted
from sigmamem_jax.pool import Analysis
from sigmamem_jax.pool.sample import Sample
from sigmamem_jax.report import charts
from sigmamem_jax.report.page import Card, Cell, Grid, Kind, Page, Section

_CARDS = 30
_GROUPS = 100
_FEWEST_MAPPED = 4


def page(found: Analysis) -> Page:
    sample = found.sample
    about = f"{counted(len(sample.labels), 'event')}, {counted(len(sample.peers), 'peer')}"
    counts = [
        f"{counted(count, noun)}{rest}" if count else f"no {noun}s{rest}"
        for question, count, noun, rest in (
            ("specialists", len(found.specialists), "specialist", ""),
            ("copies", len(found.copies), "group", " of near copies"),
        )
        if question not in found.unknown
    ]
    headline = f"This pool has {' and '.join(counts)}." if counts else "This log cannot tell."
    return Page(about, headline, [], [], sections(found))


def sections(found: Analysis) -> list[Section]:
    made = _kept(found), _map(found), _specialists(found), _copies(found)
    return [section for section in made if section]


def _kept(found: Analysis) -> Section | None:
    if found.shortlist is None:
        return Section("Whom to keep", found.verdict()) if found.verdict() else None
    header, rows = columns.additions(found.shortlist.summary())
    grid = Grid(header, [(name, [*map(Cell, cells)]) for name, *cells in rows])
    purpose = "routing" if found.shortlist.rule == "route" else "voting"
    text = f"For {purpose}. Each row adds a peer to those above it. {found.verdict()}"
    return Section("Whom to keep", text, grids=[grid])


def _specialists(found: Analysis) -> Section:
    accuracies = dict(zip(found.sample.peers, found.sample.accuracies, strict=True))
    ranked = sorted(found.specialists.items(), key=lambda item: -item[1][0].gain)
    cards = [
        Card(
            shortened(name, 60),
            f"{accuracies[name]:.1%} right in all",
            [
                Kind(
                    one.gain > 0,
                    columns.specialty(one._asdict()),
                    [shortened(example, 150) for example in one.examples[:2]],
                )
                for one in specialties
            ],
        )
        for name, specialties in ranked[:_CARDS]
    ]
    text = (
        "Kinds of task on which a peer does better or worse than its own level and the pool's "
        "results lead one to expect. Each was found on half the events, and held on the rest."
    )
    if len(ranked) > _CARDS:
        text += f" The first {_CARDS} of {len(ranked):,} peers are shown."
    if not ranked:
        text = found.unknown.get(
            "specialists", "No peer has a specialty that stands out from noise."
        )
    return Section("Specialists", text, cards=cards)


def _copies(found: Analysis) -> Section:
    text = "A group's peers err together far more often than their accuracies explain."
    if len(found.copies) > _GROUPS:
        text += f" The largest {_GROUPS} of {len(found.copies):,} groups are shown."
    if not found.copies:
        text = found.unknown.get("copies", "There are none.")
    lines = [shortened(", ".join(names), 400) for names in found.copies[:_GROUPS]]
    return Section("Near copies", text, lines=lines)


def _map(found: Analysis) -> Section | None:
    sample = found.sample
    if (
        len(sample.peers) < _FEWEST_MAPPED
        or "copies" in found.unknown
        or not sample.residuals.any()
    ):
        return None
    text = (
        "Across is accuracy. Up and down is the main way in which peers of equal accuracy differ "
        "in what they get right. Peers that lie close are alike. The five largest groups of near "
        "copies have a colour each."
    )
    picture = charts.pool_map(
        sample.peers, sample.accuracies, _styles(sample), found.copies, found.chosen
    )
    return Section("A map of the pool", text, [picture])


def _styles(sample: Sample) -> Float[np.ndarray, " peers"]:
    """Return each peer's place on the first principal component of the residuals."""
    _, _, [component] = svds(sample.residuals, k=1, rng=np.random.default_rng(0))
    return component * np.sign(component[np.abs(component).argmax()])  # type: ignore[no-any-return]
