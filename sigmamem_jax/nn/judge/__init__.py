"""A language model that selects among responses, and the maps that steer it."""
