"""A head before training: what is fitted to the training tasks in closed form."""

from collections import Counter

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from sigmamem_jax.errors import InputError
from sigmamem_jax.nn import basis
from sigmamem_jax.nn.encoders.loading import Identity
from sigmamem_jax.nn.head import CentroidHead, GeneralHead, Head
from sigmamem_jax.policies import directions
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.training.settings import HeadSettings

MAX_DOMAINS = 256
_MIN_DOMAIN_EVENTS = 3
_FREE_GROUPS = 16  # of a general head that has no domains to go by


def domain_places(counts: Counter[str]) -> dict[str, int]:
    """Of the commonest domains; none if there is only one."""
    names = sorted(name for name, n in counts.most_common(MAX_DOMAINS) if n >= _MIN_DOMAIN_EVENTS)
    return {name: i for i, name in enumerate(names) if len(names) > 1}


def start(
    encoder: Identity,
    vectors: Float[np.ndarray, "events width"],
    domains: Int[np.ndarray, " events"],
    groups: int,
    settings: HeadSettings,
) -> Head:
    vectors = basis.without_outsized(vectors)
    if settings.form == "general":
        return _general(encoder, vectors, groups or _FREE_GROUPS, settings)
    if not groups:
        raise InputError(
            f"the centroids form needs two or more domains with {_MIN_DOMAIN_EVENTS} training "
            'events each. Add "domain" to the events, or use the general form.'
        )
    head = CentroidHead(encoder, vectors.shape[1], groups, settings.rank, settings.seed)
    mean = vectors.mean(axis=0)
    spread = vectors.std(axis=0)
    # The floor keeps a rare hashed word from counting as a huge deviation.
    scale = np.maximum(spread, 0.5 * np.median(spread[spread > 0]))
    centroids = np.stack(
        [vectors[domains == k].mean(axis=0) if k in domains else mean for k in range(groups)]
    )
    head.mean[...] = jnp.asarray(mean)
    head.scale[...] = jnp.asarray(scale)
    head.centroids[...] = jnp.asarray((centroids - mean) / scale)
    return head


def _general(
    encoder: Identity,
    vectors: Float[np.ndarray, "events width"],
    groups: int,
    settings: HeadSettings,
) -> GeneralHead:
    """With the directions that the default route would have found in these tasks."""
    width = vectors.shape[1]
    rank = settings.rank - 1
    default = Forecaster()
    fit = basis.fit(vectors, rank)
    components = np.pad(fit.components, ((0, rank), (0, 0)))[:rank]
    whitening = directions.scales(jnp.asarray(basis.variances(fit, rank)), default.whitening)
    head = GeneralHead(encoder, width, groups, settings.rank, settings.seed)
    head.mean[...] = jnp.asarray(fit.mean)
    head.scale[...] = jnp.full(width, np.sqrt(vectors.var(axis=0).mean()))
    head.components[...] = components.T * whitening[None]
    head.anchor[...] = jnp.float32(default.anchor)
    return head
