"""Rules that decide, as pure functions of a state and a batch of events. See `rule.Rule`."""
