"""The default `route` and `vote`. Read `routing.py` first, and then `forecast.py`.

`voting.py` adds the vote, `exploring.py` the forecast for chosen-peer feedback, and `priced.py` the
choice of which labels to buy.
"""
