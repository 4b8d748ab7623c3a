"""A claim against the item that it would replace."""

from collections.abc import Callable

from sigmamem_jax.briefing import claims
from sigmamem_jax.briefing.claims import Admission, Claims, Incumbent, Source
from sigmamem_jax.briefing.registry import ItemRegistry

_KEPT_NAMES = 10_000  # of which claims are remembered; the one longest unheard is dropped


def admit(
    registry: ItemRegistry,
    name: str,
    text: str,
    sources: list[Source],
    fresh: bool,
    write: Callable[[float, tuple[str, ...]], None],
) -> Admission:
    """`write` takes a confidence and the sources' names. A `fresh` claim is no replay."""
    trusted = registry.settings.trusted
    drift = registry.settings.drift
    item = registry.by_name.get(name)
    heard = registry.claims[name] = registry.claims.pop(name, Claims())
    claims.keep_last(registry.claims, _KEPT_NAMES)
    held = Incumbent(item.text, 1 - registry.status(item).stale) if item else None
    new = sources if fresh else heard.news(text, sources, held, trusted)
    if sources and not new:
        return Admission(False, *claims.weighed(sources), _REPLAYED)
    heard.hear(text, new, registry.age, trusted)
    speaking = {one.name for one in new}
    earlier = [one for one in heard.standing(text, registry.age, drift) if one.name not in speaking]
    found = claims.judged(new, earlier, trusted, registry.settings.min_confidence)
    backers = tuple(dict.fromkeys(one.name for one in (*earlier, *new) if one.asserts))
    deniers = tuple(one.name for one in new if not one.asserts and one.kind in trusted)
    vouched = any(one.kind in trusted for one in new)

    if item and held and held.text == text and deniers:
        registry.observe(item, "denied", True, (), deniers)
    elif found and item and held and held.text == text and held.validity >= 0.5:
        registry.confirm(item, max(found.confidence, held.validity), backers)
    elif found and held and not vouched and found.confidence < held.validity - 1e-4:
        why = f"It is {found.confidence:.0%} likely, and what it would replace {held.validity:.0%}."
        return found._replace(admitted=False, why=why)
    elif found:
        write(found.confidence, backers)
    return found


def unconfirmed(registry: ItemRegistry) -> dict[str, dict[str, list[str]]]:
    found: dict[str, dict[str, list[str]]] = {}
    for name, heard in registry.claims.items():
        item = registry.by_name.get(name)
        for text in heard.by_text:
            standing = heard.standing(text, registry.age, registry.settings.drift)
            if not (item and item.text == text) and (
                backers := [s.name for s in standing if s.asserts]
            ):
                found.setdefault(name, {})[text] = backers
    return found


_REPLAYED = (
    "These sources said so before, and that has been superseded. If they have looked again, give "
    "the item's current version."
)
