"""Answers are taken whole and graded rightly, or the reader says that it is unsure."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from sigmamem_jax.events import read_events, stated, to_records

RIGHT = [
    (r"Dividing gives \boxed{\frac{1}{2}}", r"\frac{1}{2}"),
    (r"So $\boxed{\dfrac12}$.", "1/2"),
    (r"\boxed{0.5}", r"\frac{1}{2}"),
    (r"First \boxed{3}, but on checking \boxed{\sqrt{x^{2} + 1}}", r"\sqrt{x^{2}+1}"),
    (r"\boxed{1{,}000}", "1000"),
    (r"\boxed{\text{(B)}}", "B"),
    (r"I reach \boxed{7}", r"\boxed{7}"),
    (r"\boxed{30^\circ}", "30"),
    ("The answer is −5 degrees", "-5"),
    ("The answer is 20 + 30 = 50", "50"),
    ("The answer is 12, since 3 times 4 is not 7.", "12"),
    ("**Final answer:**\n\n$1,250.", "1250"),
    ("That leaves 3/4 of it.", "3/4"),
    ("She has 9 * 2 = $<<9*2=18>>18 now.", "Nine times two.\n#### 18"),
    ("Yes, going by the stock list.", "yes"),
    ("No. There are 3 left.", "no"),
    ("B, because A is too small.", "B"),
    ("The answer is (C) since D fails.", "C"),
    ("I weigh all four, and settle on option B.", "B"),
    ('```json\n{"reasoning": "2 and 3", "answer": "[1, 2]"}\n```', "[1, 2]"),
    ("<think>Is it 4?</think><answer>Lima</answer>", "Lima"),
    ("The answer is St. Petersburg. It is in Russia.", "St. Petersburg"),
]
WRONG = [
    (r"That makes \boxed{\frac{1}{2}}", "2"),
    (r"That makes \boxed{\frac{1}{2}}", r"\frac{3}{2}"),
    (r"\boxed{2\sqrt{3}}", "2"),
    (r"\boxed{(1, 2)}", "2"),
    (r"\boxed{2^{10}}", "10"),
    (r"\boxed{1 \frac{1}{2}}", "1/2"),
    ("The answer is −5 degrees", "5"),
    ("The answer is 20 + 30 = 50", "20"),
    ("The answer is 3 or 5.", "3"),
    ("It is either 3 or 5.", "5"),
    ("It costs 5 million.", "5"),
    ("They meet at 10:30.", "30"),
    ("The sum is x + 2.", "2"),
    ("That leaves 3/4 of it.", "4"),
    ("3 pears", "3 apples"),
    ("No one can say.", "no"),
    ("A or B", "A"),
    ("A, B and C", "A"),
    ("A triangle has three sides.", "A"),
    ("The answer isn't 4 but x.", "x"),
    ("__import__('os').getpid() and 2", "2 * 1"),
]


def graded(answers, golds):
    frame = pd.DataFrame({"id": range(len(golds)), "gold": golds, "model": "m", "pred": answers})
    return read_events(frame)


@pytest.mark.parametrize(("cases", "label"), [(RIGHT, 1), (WRONG, 0)], ids=["right", "wrong"])
def test_a_stated_answer_is_taken_whole_and_a_fragment_never_matches(cases, label):
    found = {case: graded(*zip(case)).entries.label[0] for case in cases}
    assert [case for case in cases if found[case] != label] == []


def test_unsure_extraction_is_a_doubt_that_shows_what_was_taken():
    answers = [f"She keeps {t + 10} of the 7 dozen." for t in range(20)]
    golds = [str(t + 10) for t in range(20)]
    doubt = graded(answers, golds).origin.doubts[0]
    assert "'She keeps 10 of the 7 dozen' gave '7', and the gold answer is '10'" in doubt
    assert "--cells answers" in doubt
    assert not graded([answers[0], *golds[1:]], golds).origin.doubts


def test_a_gold_answer_within_free_text_is_a_doubt_and_no_silent_zero():
    golds = ["Lima", "Oslo", "Bern", "Rome"] * 5
    answers = [f"The capital is {gold}." if t % 2 else gold for t, gold in enumerate(golds)]
    assert "was taken whole" in graded(answers, golds).origin.doubts[0]


@pytest.mark.parametrize("piece", ["\\boxed{", "answer: ", "1,", "$", '"answer" ', "\\text{", " "])
def test_a_huge_text_is_searched_only_at_its_ends(piece):
    text = piece * 2_000_000 + "\n#### 18"
    assert stated.answer_or_text(text) == "18"
    assert stated.stated(text, stated.Expected.by(Counter(["1"]))).answer == "18"


def agreement(rows):
    answers, golds, labels = zip(*rows, strict=True)
    stream = graded(answers, golds)
    assert not stream.origin.doubts
    share = np.mean(stream.entries.label == np.array(labels))
    print(f"{share:.1%} of {len(rows):,} agree")
    return share


def test_it_agrees_with_zeroevals_own_labels_on_its_uncut_responses(public):
    events = to_records(read_events(public("streams/zeroeval.jsonl.gz")))
    rows = [
        (reply["response"], event["gold"], reply["correct"])
        for event in events
        for reply in event["peers"].values()
        if 0 < len(reply.get("response", "")) < 600
    ]
    assert agreement(rows) > 0.99


def test_it_agrees_with_the_labels_of_real_gsm8k_logs(public):
    """RouteLLM's log has no gold answers, so where one model was right its answer stands in."""
    frame = pd.read_csv(public("formats/wide_routellm_gsm8k.csv"))
    weak, strong = frame.columns[1:3]
    quantities = stated.Expected(False, False, True)
    rows = [
        (row[f"{graded_peer}_response"], gold, row[graded_peer])
        for _, row in frame.iterrows()
        for graded_peer, right_peer in ((weak, strong), (strong, weak))
        if row[right_peer]
        for gold in [stated.stated(row[f"{right_peer}_response"], quantities).answer]
    ]
    for path in public("formats").glob("lm_eval_samples_*"):
        samples = map(json.loads, path.read_text("utf-8").splitlines())
        rows += [
            (sample["resps"][0][0], sample["target"], sample["exact_match"])
            for sample in samples
            if sample["filter"] == "flexible-extract"
        ]
    # The log itself is wrong twice, where it takes $20.00 and $57.00 for other numbers.
    assert agreement(rows) > 0.9
