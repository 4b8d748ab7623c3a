"""The forecast for chosen-peer feedback, with a bonus for peers that are worth trying."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from sigmamem_jax.policies import mixture, posterior
from sigmamem_jax.policies.forecast import Forecast, Forecaster, ForecastState
from sigmamem_jax.policies.rule import Batch


@dataclass(frozen=True)
class Explorer(Forecaster):
    """For the chosen peer's label only, one event at a time. It adds a bonus for doubt."""

    one_at_a_time: ClassVar[bool] = True

    rank: int = 16
    task_decays: tuple[float, ...] = (1.0,)  # one horizon, whose decay `_decays` sets
    anchor: float = posterior.ANCHOR
    mixture_ridge: float = 100.0  # stiff, as each label is from a peer picked for its score
    whitening: float = 0.0
    ridges: posterior.Ridges = posterior.RIDGES
    level_bonus: float = 0.35
    task_bonus: float = 0.15

    def init(self, peers: int) -> ForecastState:
        state = super().init(peers)
        return state._replace(posterior=posterior.init(state.tasks, self.ridges))

    def step(self, state: ForecastState, batch: Batch) -> tuple[ForecastState, Forecast]:
        assert state.posterior is not None
        assert len(batch.clock) == 1, "a choice must see the label before it"
        belief = posterior.read(
            state.posterior, state.tasks, batch.tasks.directions(self.rank, self.whitening)
        )
        tasks, _, evidence = self._replay_tasks(state, batch)
        blind, _, recent = self._replay_blind(state, batch)
        # Near an even chance, the log-odds are twice the expected outcome.
        signals = jnp.concatenate([2 * belief.outcome[None], recent])
        mixed, log_odds = mixture.step(
            state.mixture, signals, batch.labels, batch.present, batch.live, batch.weights
        )

        # As in MOSS, the bonus falls away for a peer that has had more than its share of trials.
        fair = belief.labels.sum(where=batch.present[0]) / _pool_size(batch)
        level_doubt = jnp.sqrt(jnp.log1p(fair / belief.labels) / belief.labels)
        bonus = self.level_bonus * level_doubt[None] + self.task_bonus * belief.task_doubt
        state = ForecastState(tasks, blind, mixed, state.posterior)
        return state, Forecast(log_odds, evidence, bonus)

    def refresh(self, state: ForecastState) -> ForecastState:
        return self._solved(super().refresh(state))

    def turned(
        self, state: ForecastState, turn: Float[Array, "anchored anchored"]
    ) -> ForecastState:
        return self._solved(super().turned(state, turn))

    def _solved(self, state: ForecastState) -> ForecastState:
        assert state.posterior is not None
        return state._replace(
            posterior=posterior.refresh(state.posterior, state.tasks, self.ridges)
        )

    def _prior(self) -> Float[Array, " signals"]:
        return jnp.array([1] + [0.1] * len(self.recent_decays), jnp.float32)

    def _decays(self, batch: Batch) -> Float[Array, " horizons"]:
        """Forgetting a peer means trying it again, which a larger pool can afford less often."""
        horizon = jnp.minimum(300 * _pool_size(batch) ** 1.5, 1e6)
        return 1 - 1 / horizon[None]


def _pool_size(batch: Batch) -> Float[Array, ""]:
    return jnp.maximum(batch.present.sum(axis=1).max(), 1).astype(jnp.float32)
