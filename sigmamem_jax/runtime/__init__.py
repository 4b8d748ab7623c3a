"""Runs any rule over events, for a replay, a simulation and the live memory alike."""
