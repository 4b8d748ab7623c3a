"""The names under which arrays are stored. They are frozen, so a field can be renamed freely."""

import re
from typing import Any

import jax

# For each of our stored classes, the stored name of each field in order. Only ever add to a line.
_FIELDS = {
    # A memory, and the rules in a simulation
    "EngineState": "default readout",
    "DefaultState": "memory ledger ballot account cascade",
    "ForecasterState": "tasks blind mixture watch",
    "ExplorerState": "tasks blind mixture posterior trials watch",
    "Tally": "packed scale",
    "Mixture": "weights curvature moment",
    "Posterior": "slopes covariance pool_level slope_ridge",
    "CostState": "costs counts balance debt lengths",
    "Lengths": "mean tasks squares products",
    "Tries": "pending squares residuals unsolved",
    "Watch": "period runs steady found clock",
    "Account": "allowed departures graded gain variance forecast_gain noise binary_noise",
    "CascadeState": (
        "shared gradient curvature peers kinds history written settled likeness novelty"
    ),
    "VoteState": "errors shared shared_gradient shared_squares peers kinds calibration likeness",
    "LikenessWeights": "offsets gradient squares",
    "Adagrad": "weights gradient squares",
    "AlignedState": "inner rotation",
    "Basis": "mean components variances tasks",
    "Competence": "packed",
    "Relations": "matrix",
    # A simulation
    "Carry": "states sums world",
    "Totals": "right regret by_peer choices metrics",
    "TrustState": "world exploiters chosen idle",
    "WorldState": "centres pool",
    "Pool": "phases speeds jumps roles joins leaves overrides",
    "Sources": "pairs weights",
    "SparseState": "resting pool clock refits turns",
    "IdleRows": "rows clocks bases",
    # A briefing
    "State": "beliefs traffic budget diagnosed guess signs",
    "Beliefs": "links stale residual settled settled_at worn clock record rates touches",
    "Record": "flips exposure returns stale_steps",
    "Rates": "pool pace back given",
    "Signs": "ratio score rewards surprise burstiness failures excused assumptions",
    "Assumptions": "first_reward first_tasks least_chance revises bursts mends_first",
    "Touches": "total unsettled flips exposure quiet",
    "Traffic": "steps uses receipts atom_uses",
    "Budget": "cap spent place reward pressure",
    "Terms": "loss gain retest repair proxy proxy_accuracy",
    # Training
    "TrainState": "params optimiser best",
}


# Parts of the rules' state that older memories and simulation checkpoints lack. Each starts at 0.
_LATER = re.compile(r"(^|[.-])(debt|lengths|trials|watch|account|cascade)([.-]|$)")
# These came later still, so that a store of any version may lack them.
_LATEST = re.compile(r"[.-](unsolved|account[.-](binary_)?noise|likeness)([.-]|$)")


def came_later(key: str) -> bool:
    return bool(_LATER.search(key))


def may_be_missing(key: str) -> bool:
    return bool(_LATEST.search(key))


def of_leaves(tree: Any, prefix: str = "", separator: str = ".") -> list[str]:
    """The key of each leaf, such as `prefix.field.0`. Other people's classes go by their fields."""
    children, _ = jax.tree.flatten_with_path(tree, is_leaf=lambda node: node is not tree)
    if children and not children[0][0]:
        return [prefix]
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
    if hasattr(tree, "_fields") and type(tree).__module__.startswith("sigmamem_jax."):
        names = _FIELDS[type(tree).__name__].split()
    return [
        key
        for name, (_, child) in zip(names, children, strict=True)
        for key in of_leaves(child, f"{prefix}{separator}{name}" if prefix else name, separator)
    ]
