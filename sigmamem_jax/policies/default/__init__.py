"""The default `route`, `vote` and `cascade`. Read `routing.py` first, and then `forecast.py`.

`exploring.py` is the forecast for chosen-peer feedback, and `changes.py` notices a peer changing.
`costs.py` and `safeguards.py` limit a route. `voting.py` and `cascade.py` weigh answers.
"""
