"""The public surface, read from the code. Run this to write docs/api.md and tests/released.json.

A name is public if one of `MODULES` exports it, or if it is a member of such a class that has no
leading underscore and is not in `INTERNAL`. Every command and flag is public.
"""

import dataclasses
import importlib
import inspect
import json
import os
import re
from pathlib import Path

import marked
import typer

from sigmamem_jax.cli.app import app

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it downloads a price list
RELEASED = Path(__file__).parents[1] / "tests" / "released.json"
MODULES = (
    "",
    ".errors",
    ".online",
    ".briefing",
    ".service",
    ".service.litellm",
    ".events",
    ".evaluation",
    ".pool",
    ".report",
    ".simulation",
    ".errands",
    ".training",
    ".nn",
    ".competence",
    ".relations",
    ".revalidation",
    ".policies",
)
_PART = "init predict decide tick learn refresh basis_map rebase decay_idle"
INTERNAL = {
    "Settings": "rules weighs_costs",
    "Stream": "times answers meanings offsets entries event_of_entries mean_costs "
    "random_order replies table spoken",
    "Origin": "parts",
    "Plugin": "run async_log_success_event async_log_failure_event "
    "async_pre_call_deployment_hook async_post_call_response_headers_hook",
    "Analysis": "sample verdict",
    "Record": "choice",
    "Evaluation": "abstain_below peer_calibration_error warnings vectors comparer doubts by_budget "
    "rules name_of cascade_by_budget baseline",
    "BaseWorld": "reacts upsets",
    "simulation.World": "turn",
    "FittedWorld": "log",
    "Event": "members chance",
    "errands.World": "changes warm_up",
    "Simulation": "spacing rules outcomes remarks doubted regret_sums groups world_of",
    "HeadSettings": "of",
    "SteeringSettings": "of",
    "Head": "start_at standardise group_logits project snapshot",
    "Steering": "maps judge max_tokens require snapshot",
    "Judge": "utilities middle",
    "Competence": "packed",
    "State": "beliefs traffic budget diagnosed guess signs",
    "Recording": "changes refits feedback has_answers",
    "Rule": "periodic outputs follows_basis memory rebase basis_maps apply_basis_maps subset "
    "run_periods around",
    "Default": "trials allowance lineages baseline new_peer_share cascade target follows_costs "
    "router decide tick learn run_event assess ask vote asking call_charges",
    "Forecaster": f"{_PART} forecast learn_from_errors directions decays blind_decays",
    "Explorer": f"{_PART} forecast learn_from_errors directions decay blind_decays tick_blind "
    "inputs ridges explores refresh_quickly solve pending_decay",
    "Voter": f"{_PART} ballot learn_weights",
    "Batch": "kinds members weights seen_by of_first ungraded unanswered speakers answers length "
    "marks likeness",
    "Decisions": "propensity probabilities evidence terms asked everyone_asked scores served",
    "Tasks": "familiarity discounted",
}
# The other classes are only ever returned, so their constructors are not promised.
CONSTRUCTED = (
    "SigmaMem Revalidator Focus EncoderAdapter Order Client Plugin Source World "
    "HeadSettings SteeringSettings Judge Terms Decisions "
    "BaseWorld TrustWorld Event Default Forecaster Explorer Voter Paper Beta Majority Wrapper"
)
CONSTANTS = {
    "served": "A `Plugin` for the server at `$SIGMAMEM_URL`, which LiteLLM's config file can name.",
    "PROXY": "The `grade` of an errand that is a cheap noisy check.",
    "RETEST": "The `grade` of an exact check.",
    "REPAIR": "The `grade` of finding out what is true instead.",
}
FIELD = "field"


def exported():
    """Each module with its public objects. One exported twice is listed where it comes first."""
    for suffix in MODULES:
        module = importlib.import_module(f"sigmamem_jax{suffix}")
        yield module, {name: getattr(module, name) for name in module.__all__}


def members(path, kind):
    """From a name to its method or property, or to FIELD."""
    hidden = " ".join(names for end, names in INTERNAL.items() if path.endswith(f".{end}")).split()
    # What a public base class offers is listed there, and not again for each subclass.
    for base in (
        b for b in kind.__mro__[1:] if b.__name__ in ("Rule", "BaseWorld", "World", "Forecaster")
    ):
        kept = {"changed"} if kind.__name__ == "World" else set()
        hidden += {
            name for name in dir(base) if name not in getattr(kind, "__dataclass_fields__", ())
        } - kept
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    found = dict.fromkeys([*getattr(kind, "_fields", ()), *(f.name for f in fields)], FIELD)
    for base in kind.__mro__:
        if base.__module__.startswith("sigmamem_jax"):
            for name, value in vars(base).items():
                if isinstance(value, property) or inspect.isroutine(value):
                    found.setdefault(name, getattr(kind, name))
    return {name: v for name, v in found.items() if name[0] != "_" and name not in hidden}


def signature(path, value):
    """With no annotations, and no internal arguments. None for what cannot be called."""
    if inspect.isclass(value) and value.__name__ not in CONSTRUCTED.split():
        return None
    if not callable(value):
        return None
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    if inspect.isclass(value) and (hasattr(value, "_fields") or dataclasses.is_dataclass(value)):
        parameters = [p for p in parameters if p.name in members(path, value)]
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def commands(command=None, name="sigmamem"):
    command = command or typer.main.get_command(app)
    yield name, command
    for child, found in getattr(command, "commands", {}).items():
        yield from commands(found, f"{name} {child}")


def current():
    """From each public name to the ways in which it can be called, as a list of plain facts."""
    found = {}
    for module, objects in exported():
        for name, value in objects.items():
            path = f"{module.__name__}.{name}"
            found[path] = _facts(path, value)
            for member, inner in (members(path, value) if inspect.isclass(value) else {}).items():
                found[f"{path}.{member}"] = _facts(path, inner)
    for name, command in commands():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p not in arguments]
        found[name] = [f"argument {i} is {p.name}" for i, p in enumerate(arguments)]
        found[name] += [flag for p in options for flag in (*p.opts, *p.secondary_opts)]
        found[name] += [
            f"{p.name} is by default {p.default!r}" for p in command.params if p.default
        ]
        found[name] += [_needs(p.name for p in command.params if p.required)]
    return found


def _facts(path, value):
    if isinstance(value, property) or (found := signature(path, value)) is None:
        return []
    facts, parameters = [], found.parameters.values()
    for i, p in enumerate(parameters):
        facts.append(f"*{p.name}" if p.kind == p.VAR_POSITIONAL else f"{p.name}=")
        if p.kind == p.POSITIONAL_OR_KEYWORD:
            facts.append(f"argument {i} is {p.name}")
        if p.default is not p.empty:
            facts.append(f"{p.name} is by default {p.default!r}")
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    needed = (p.name for p in parameters if p.default is p.empty and p.kind not in variable)
    return [*facts, _needs(needed)]


def _needs(names):
    return " ".join(["needs", *names])


def broken(released, now):
    """What a program written for `released` could use, and can no longer."""
    lost = [name for name in released if name not in now]
    for name in released.keys() & now.keys():
        for fact in released[name]:
            if fact.startswith("needs"):  # it may come to need less, but never more
                kept = any(set(new.split()) <= set(fact.split()) for new in now[name])
            else:
                kept = fact in now[name]
            lost += [f"{name}: {fact}"] * (not kept)
    return sorted(lost)


def reference():
    """The generated part of docs/api.md."""
    lines, seen, now = [], set(), current()
    for module, objects in exported():
        lines += [f"## {module.__name__}", "", _first_line(module), ""]
        for name, value in objects.items():
            if id(value) not in seen or not callable(value):
                seen.add(id(value))
                lines += _entry(f"{module.__name__}.{name}", name, value)
        lines.append("")
    reading = re.search("--gold .* --task-after", " ".join(now["sigmamem convert"]))[0]
    lines += ["## Commands", "", f"The [reading flags](inputs.md) are `{reading}`.", ""]
    for name, command in commands():
        if not hasattr(command, "commands"):
            arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
            flags = [p.opts + p.secondary_opts for p in command.params if p.opts[0][0] == "-"]
            usage, listed = " ".join([name, *arguments]), " ".join(map("/".join, flags))
            listed = re.sub(r"--gold .* --task-after", "[reading flags]", listed)
            lines.append(
                f"- **`{usage}`** {command.help.splitlines()[0]} `{listed}`".removesuffix(" ``")
            )
    return re.sub("\n\n+", "\n\n", "\n".join(lines)) + "\n"


def _entry(path, name, value):
    text = _first_line(value) if callable(value) else CONSTANTS[name]
    lines = [f"- **`{name}{signature(path, value) or ''}`** {text}"]
    own = members(path, value) if inspect.isclass(value) else {}
    fields = [f"`{member}`" for member, inner in own.items() if inner is FIELD]
    if fields and not signature(path, value):
        lines[0] += f" Fields: {', '.join(fields)}."
    for member, inner in own.items():
        if inner is not FIELD:
            call = "" if isinstance(inner, property) else signature(path, inner)
            lines.append(f"  - `{member}{call}` {_first_line(inner)}".rstrip())
    return lines


def _first_line(value):
    text = inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0].replace("\n", " ")
    return "" if text.startswith(f"{getattr(value, '__name__', '')}(") else text


def main():
    now = current()
    if RELEASED.exists() and (lost := broken(json.loads(RELEASED.read_text("utf-8")), now)):
        raise SystemExit("These are released, and have to keep working:\n" + "\n".join(lost))
    entries = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in now.items())
    RELEASED.write_text("{\n" + ",\n".join(entries) + "\n}\n", "utf-8")
    marked.put("api", reference())


if __name__ == "__main__":
    main()
