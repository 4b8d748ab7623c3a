"""From a rule as a user gives it to the pytree that a compiled program takes."""

from dataclasses import replace

import jax
import numpy as np

from sigmamem_jax._base.captured import Data, as_float32
from sigmamem_jax.policies import own
from sigmamem_jax.policies.baselines import Beta, Majority
from sigmamem_jax.policies.default.exploring import Explorer
from sigmamem_jax.policies.default.forecast import Forecaster
from sigmamem_jax.policies.default.rule import Default
from sigmamem_jax.policies.default.voting import Voter
from sigmamem_jax.policies.own import Own
from sigmamem_jax.policies.paper import Paper
from sigmamem_jax.policies.rule import Rule
from sigmamem_jax.policies.wrapper import unwrapped


def runnable(rule: Rule, peers: int) -> Rule:
    """A built-in rule runs as it is, whether it was named or given. Any other becomes an `Own`."""
    rule = unwrapped(rule)
    return with_float32(rule) if is_builtin(rule) else Own.of(rule, peers)


def with_data_of(running: Rule, rule: Rule) -> Rule:
    """Do as `runnable` with no tracing, for a rule that differs from a running one only in data."""
    rule = unwrapped(rule)
    return running.like(rule) if isinstance(running, Own) else with_float32(rule)


def is_builtin(rule: Rule) -> bool:
    """Say whether all its code is ours. That of a subclass is the user's."""
    if type(rule) is Default:
        voter_is_ours = rule.voter is None or type(rule.voter) is Voter
        return type(rule.forecaster) in (Forecaster, Explorer) and voter_is_ours
    return type(rule) in (Paper, Beta, Majority)


def identity(rule: Rule, peers: int, swept: Data) -> str:
    """Return text that changes whenever the rule does. Checkpoints store it.

    A built-in rule goes by its settings, so that it is the same rule after an upgrade.
    """
    inner = unwrapped(rule)
    if not is_builtin(inner):
        return own.identity(rule, peers, swept)
    settings = jax.tree.map(lambda number: np.asarray(number).tolist(), inner)
    return repr(settings)


def with_float32(rule: Rule) -> Rule:
    """Give a built-in rule's numbers one type, so that all its variants share one program."""
    if isinstance(rule, Paper):
        rule = replace(rule, kind="route")  # It makes both decisions, whatever its kind.
    if not isinstance(rule, Default):
        return jax.tree.map(as_float32, rule)  # type: ignore[no-any-return]
    forecaster, voter = jax.tree.map(as_float32, (rule.forecaster, rule.voter))
    return replace(rule, forecaster=forecaster, voter=voter)
