"""The default rules on each public stream, in file order, as `sigmamem evaluate` reports them."""

import numpy as np
import publish
import streams

NAMES = ["llmrouter", "mmlu_pro", "zeroeval", "crowd_reading"]


def column(name, seeds):
    found = streams.variant(name).evaluate().summary()
    hashed = streams.variant(name, encoder="hashed").evaluate().accuracy
    accuracy = {
        "`route`": found["accuracy"]["route"],
        "`route`, hashed encoder": hashed["route"],
        "`vote`": found["accuracy"].get("vote"),
        "`vote`, hashed encoder": hashed.get("vote"),
    }
    errors = {
        f"calibration error, {k.replace('_', ' ')}": v
        for k, v in found["calibration_error"].items()
    }
    if name in NAMES[:2]:
        accuracy["`route`, shifted"] = (
            streams.variant(f"{name}, shifted").evaluate().accuracy["route"]
        )
        runs = [
            streams.variant(name).evaluate("route", feedback="chosen", seed=s).summary()
            for s in range(seeds)
        ]
        accuracy["`route`, chosen peer's label only"] = np.mean(
            [r["accuracy"]["route"] for r in runs]
        )
        for part in ["route", "all_peers"]:
            label = f"calibration error, {part.replace('_', ' ')}, chosen"
            errors[label] = np.mean([r["calibration_error"][part] for r in runs])
    if name == "zeroeval":
        copied = streams.variant("zeroeval, copies").evaluate("vote")
        accuracy["`vote`, ten copies of the weakest peer"] = copied.accuracy["vote"]
    accuracy |= {f"`{k}`": v for k, v in found["accuracy"].items() if k not in ("route", "vote")}
    cells = {label: f"{100 * value:.2f}" for label, value in accuracy.items() if value is not None}
    return cells | {label: f"{value:.3f}" for label, value in errors.items()}


def main():
    args = publish.options(__doc__, orders=5)
    columns = [column(name, args.orders) for name in NAMES]
    labels = dict.fromkeys(label for cells in columns for label in cells)
    groups = ("`route", "`vote", "`paper", "`majority", "`", "calibration")
    labels = sorted(labels, key=lambda label: [label.startswith(g) for g in groups].index(True))
    rows = [[label, *(cells.get(label, "") for cells in columns)] for label in labels]
    publish.table("headline", ["", *NAMES], rows, args)


if __name__ == "__main__":
    main()
