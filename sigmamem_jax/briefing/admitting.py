"""A claim against the item that it would replace."""

from collections.abc import Callable

from sigmamem_jax.briefing import claims
from sigmamem_jax.briefing.claims import Admission, Claims, Incumbent, Source
from sigmamem_jax.briefing.registry import ItemRegistry
from sigmamem_jax.errors import excerpt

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

    def first_spelling(text: str) -> str:
        return next((known for known in heard.by_text if registry.same(known, text)), text)

    held = Incumbent(first_spelling(item.text), 1 - registry.status(item).stale) if item else None
    text = held.text if held and registry.same(held.text, text) else first_spelling(text)
    is_known = text in heard.by_text or bool(held and held.text == text)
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
    elif not is_known and sources and not any(one.asserts for one in sources):
        says = f"says {excerpt(item.text, 200)}" if item else "does not exist"
        why = f"Nothing has this text, so nothing was withdrawn. The item {excerpt(name)} {says}."
        return found._replace(why=why)
    return found


def is_withdrawn(registry: ItemRegistry, name: str, text: str) -> bool:
    """Whether the item is retired, or a trusted source has denied this text of it."""
    if name in registry.by_name and registry.by_name[name].retired:
        return True
    heard = registry.claims.get(name, Claims())
    texts = (known for known in heard.by_text if registry.same(known, text))
    standing = (heard.standing(known, registry.age, registry.settings.drift) for known in texts)
    return any(not source.asserts for sources in standing for source in sources)


def unconfirmed(registry: ItemRegistry) -> dict[str, dict[str, list[str]]]:
    found: dict[str, dict[str, list[str]]] = {}
    for name, heard in registry.claims.items():
        item = registry.by_name.get(name)
        for text in heard.by_text:
            standing = heard.standing(text, registry.age, registry.settings.drift)
            if not (item and registry.same(item.text, text)) and (
                backers := [s.name for s in standing if s.asserts]
            ):
                found.setdefault(name, {})[text] = backers
    return found


_REPLAYED = (
    "These sources said so before, and that has been superseded. If they have looked again, give "
    "the item's current version."
)
