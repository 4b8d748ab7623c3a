"""The default rules beside other methods, on the same features, paired over several orders."""

import publish
import rival_rules
import rivals
import streams

STEADY = ["llmrouter", "mmlu_pro", "zeroeval"]
ROUTES = {name: name for name in ("route", "paper_route", "beta", "best_fixed")} | rival_rules.RULES


def routing(case, _):
    table, directions = case.stream.table(), rivals.features(case)
    return case.credits(ROUTES) | {
        "paper_route, decay 1": case.credits("paper_route", decay=1, rank=32)["paper_route"],
        "100 nearest neighbours": rivals.nearest_neighbours(table, directions),
        "32 k-means clusters": rivals.k_means(table, directions),
        "Beta, told the domain": rivals.domain_beta(table, case.stream.domains, 0.9),
        "the same, decay 1": rivals.domain_beta(table, case.stream.domains, 1.0),
    }


def chosen(case, seed):
    table, directions = case.stream.table(), rivals.features(case)
    return case.credits(ROUTES, feedback="chosen", seed=seed) | {
        "linear UCB": rivals.linear_ucb(table, directions),
        "Vowpal Wabbit SquareCB": rivals.vowpal_wabbit(table, directions, seed),
    }


def voting(case, _):
    found = case.credits("vote,paper_vote,majority,best_fixed")
    return found | {"independent log-odds": rivals.independent_log_odds(case.stream.table())}


def main():
    args = publish.options(__doc__, orders=3)

    def columns(labels, run):
        return {label: publish.over_orders(label, run, args.orders) for label in labels}

    publish.paired("routing", columns([*STEADY[:2], "llmrouter, shifted"], routing), args)
    publish.paired("chosen", columns(STEADY, chosen), args)
    votes = columns(["mmlu_pro", "zeroeval, copies", "crowd_reading"], voting)
    for name in ["mmlu_pro", "crowd_reading"]:  # it needs a fixed set of answers
        votes[name]["crowd-kit Dawid-Skene, offline"] = rivals.dawid_skene(
            streams.load(name).stream
        )
    publish.paired("voting", votes, args)


if __name__ == "__main__":
    main()
