"""The training loop: optimise, validate, stop early, checkpoint and resume."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import optax
from jaxtyping import Array, Float

from sigmamem_jax._base.progress import Listener, Progress, tell
from sigmamem_jax.errors import DivergedError
from sigmamem_jax.training.parallel import Objective, Params, Problem, params_of, with_params
from sigmamem_jax.training.run_folder import Metrics, RunFolder
from sigmamem_jax.training.settings import Settings

Model = TypeVar("Model")

_WARM_UP = 0.03


@dataclass(frozen=True)
class Run(Generic[Model]):
    """A finished run of training.

    Attributes:
        model: the head or the steering from the step that validated best, which may be the start.
        history: the lines of metrics.jsonl.
        resumed_from: the step at which a checkpoint was taken up, or 0.
        gain: for a head, `route` with it against `route` without, on the test events: a `verdict`,
            a `reason`, and unless the verdict is "unknown" the `value`, `low` and `high`.
    """

    model: Model
    history: list[Metrics]
    resumed_from: int = 0
    gain: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Run({self.summary()})"

    def summary(self) -> dict[str, Any]:
        """How training went, as plain data. `model.summary()` has the rest."""
        steps = {"steps": self.history[-1]["step"], "best_step": _best(self.history)["step"]}
        gain = {"gain": self.gain} if self.gain else {}
        return steps | _losses(self.history) | {"resumed_from": self.resumed_from} | gain


class TrainState(NamedTuple):
    params: Params
    optimiser: optax.OptState
    best: Params


def fit(
    stage: str,
    problem: Problem,
    settings: Settings,
    folder: RunFolder,
    finish: Callable[[Any, dict[str, Any]], Model],
    progress: Listener | None = None,
    optimiser: optax.GradientTransformation | None = None,
) -> Run[Model]:
    """Train, or resume. `finish` gets the best model and its losses, to wrap and save it."""
    objective = Objective(problem, settings.batch)
    params = params_of(problem.model)
    optimiser = optimiser or _optimiser(settings)
    state, history = folder.resume(TrainState(params, optimiser.init(params), params))
    if folder.extends:
        history[-1]["extended"] = True  # from where its patience counts afresh
    state = objective.replicate(state)
    resumed_from = max(len(history) - 1, 0)
    if folder.unchecked:
        found = objective.value(state.best, problem.validation)
        folder.require_same_loss(found, _best(history)["validation_loss"])
    tell(progress, Progress(stage, resumed_from, settings.steps))

    def run() -> Run[Model]:
        best = jax.device_put(jax.device_get(state.best))  # off the mesh
        return Run(
            finish(with_params(problem.model, best), _losses(history)), history, resumed_from
        )

    while not _finished(history, settings):
        first = len(history)
        started = time.perf_counter()
        after, lines = _until_due(objective, problem, optimiser, state, first, settings)
        seconds = round((time.perf_counter() - started) / len(lines), 3)
        for metrics in lines:
            if not all(map(math.isfinite, metrics.values())):
                raise _diverged(folder, metrics["step"], run() if history else None)
            history.append(metrics | {"seconds": seconds})
        state = after._replace(best=after.params) if _best(history) is history[-1] else after
        if history[-1]["step"] % settings.checkpoint_every == 0 or _finished(history, settings):
            folder.checkpoint(state, history)
        else:
            folder.log(history[first:])
        for metrics in lines:
            tell(progress, Progress(stage, metrics["step"], settings.steps, metrics))
    folder.publish(history)
    return run()


def _until_due(
    objective: Objective,
    problem: Problem,
    optimiser: optax.GradientTransformation,
    state: TrainState,
    first: int,
    settings: Settings,
) -> tuple[TrainState, list[Metrics]]:
    """The steps up to a validation or a checkpoint. Only then does the host wait for a result.

    Step 0 only validates the start.
    """
    lines: list[Metrics] = []
    for step in itertools.count(first):
        lines.append({"step": step})
        if step:
            loss, gradient = objective.gradient(state.params, problem.draw(step))
            state, norm = _update(state, gradient, optimiser)
            lines[-1] |= {"loss": loss, "gradient_norm": norm}
        validates = step % settings.validate_every == 0 or step == settings.steps
        if validates:
            lines[-1]["validation_loss"] = objective.value(state.params, problem.validation)
        if validates or step % settings.checkpoint_every == 0:
            break
    return state, [{k: v if k == "step" else float(v) for k, v in one.items()} for one in lines]


@partial(jax.jit, static_argnames="rule")
def _update(
    state: TrainState, gradient: Params, rule: optax.GradientTransformation
) -> tuple[TrainState, Float[Array, ""]]:
    updates, optimiser = rule.update(gradient, state.optimiser, state.params)
    params = optax.apply_updates(state.params, updates)
    # Weights that have overflowed must stop the run now, before a checkpoint can hold them.
    norm = optax.tree.norm(gradient) + 0 * optax.tree.norm(params)
    return TrainState(params, optimiser, state.best), norm


@cache  # so that the same settings compile once
def _optimiser(settings: Settings) -> optax.GradientTransformation:
    warm_up = math.ceil(_WARM_UP * settings.steps)
    peak = settings.learning_rate
    schedule = optax.warmup_cosine_decay_schedule(
        peak / (warm_up + 1), peak, warm_up, max(settings.steps, warm_up + 1)
    )
    only_matrices = partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(schedule, weight_decay=settings.weight_decay, mask=only_matrices),
    )


def _best(history: list[Metrics]) -> Metrics:
    """Of equals, the earliest."""
    return min(history, key=lambda metrics: metrics.get("validation_loss", math.inf))


def _losses(history: list[Metrics]) -> dict[str, Any]:
    return {
        "start_validation_loss": history[0]["validation_loss"],
        "best_validation_loss": _best(history)["validation_loss"],
    }


def _finished(history: list[Metrics], settings: Settings) -> bool:
    if not history:
        return False
    step = history[-1]["step"]
    extended = [one["step"] for one in history if "extended" in one]
    waited = step - max([_best(history)["step"], *extended])
    return bool(step >= settings.steps or waited >= settings.patience * settings.validate_every)


def _diverged(folder: RunFolder, step: int, run: Run[Any] | None) -> DivergedError:
    if run is None:
        return DivergedError("the loss is not finite before training. Check the model's weights.")
    folder.publish(run.history)
    return DivergedError(
        f"{folder.path}: the loss or its gradient is not finite at step {step}. The last "
        f"checkpoint is intact, and the best model so far (step {run.summary()['best_step']}) is "
        "saved. Train into another folder with a lower learning_rate."
    )
