"""The default `route`, `vote` and `cascade`.

`definition.py` shows what happens on one event, and `routing.py` and `forecast.py` have the default
route's formulas. Most parts decide (or predict) from a request, tick once an event, and learn from
labels. The cascade needs no tick.

    forecast.py     each peer's probability of being right, when every peer is graded
    exploring.py    the same with a bonus for exploring, when only the chosen peer is graded
    routing.py      from that forecast to a route, within `costs.py` and `safeguards.py`
    voting.py       from that forecast and the answers to a vote
    cascade.py      asking one peer after another
    definition.py   these parts composed into one rule
    batched.py      faster forms of that rule, which are tested against it
"""
