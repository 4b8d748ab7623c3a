"""Folders of Orbax arrays and versioned JSON, which a crash or a failed write cannot harm."""
