"""Which claims enter a briefing. Each distinct answer to a question of mmlu_pro is a claim."""

import jax.numpy as jnp
import numpy as np
import publish
import streams

from sigmamem_jax.revalidation import admission


def policies(case, lineages):
    """For each policy, [events, peers]: the answers that it admits, in their speakers' columns."""
    stream, table = case.stream, case.stream.table()
    result = case.evaluate("route,vote", lineages=lineages, keep_estimates=True)
    roots = np.unique([lineages.get(peer, peer) for peer in stream.peers], return_inverse=True)[1]
    claims = table.groups == np.arange(len(stream.peers))
    event, speaker = np.nonzero(claims)
    asserts, spoke = table.groups[event] == speaker[:, None], table.groups[event] >= 0
    reliabilities = jnp.array(np.nan_to_num(result.probabilities[event]))
    summed, independent = admission.support(
        jnp.array(2.0 * asserts - spoke), reliabilities, jnp.array(roots)
    )
    vote, supporters = result.records["vote"], asserts.sum(axis=1)
    won = table.answers[event, speaker] == vote.choice[event]
    most = np.maximum.reduceat(supporters, np.flatnonzero(np.diff(event, prepend=-1)))
    admitted = {
        "share all": np.ones(len(event), bool),
        "the commonest answer": supporters == most[np.unique(event, return_inverse=True)[1]],
        "over half the peers": 2 * supporters > spoke.sum(axis=1),
        "admission, from sources": admission.admits(summed, independent),
        "admission, from a vote": won & admission.admits(vote.confidence[event], independent),
        "the same, asking 90%": won
        & admission.admits(vote.confidence[event], independent, False, 0.9),
    }
    true = table.labels[event, speaker] > 0.5
    return {
        name: [np.sum(mask & ~true) / len(stream), np.sum(mask & true) / len(stream)]
        for name, mask in admitted.items()
    }


def main():
    args = publish.options(__doc__, orders=1)
    plain = streams.variant("mmlu_pro")
    copied = streams.copies(plain, 30)
    family = {p: p.partition(" copy ")[0] for p in copied.stream.peers}
    cases = {
        "29 peers": (plain, {}),
        "30 copies": (copied, {}),
        "30 copies, declared": (copied, family),
    }
    found = [policies(*case) for case in cases.values()]
    rows = [
        [name, *(f"{100 * one[name][0]:.1f} / {100 * one[name][1]:.1f}" for one in found)]
        for name in found[0]
    ]
    publish.table("admission", ["false / true", *cases], rows, args)


if __name__ == "__main__":
    main()
