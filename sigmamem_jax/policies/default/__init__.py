"""The default `route`, `vote` and `cascade`.

Read `routing.py` and then `forecast.py`, which between them are the default route. Each part has
three verbs: it decides (or predicts) from a request, ticks once an event, and learns from labels.

    forecast.py     each peer's probability of being right, when every peer is graded
    exploring.py    the same with a bonus for exploring, when only the chosen peer is graded
    routing.py      from that forecast to a route, within `costs.py` and `safeguards.py`
    voting.py       from that forecast and the answers to a vote
    cascade.py      asking one peer after another
    definition.py   these parts composed into one rule
    batched.py      faster forms of that rule, which are tested against it
"""
