"""From files, folders and tables, as other tools write them, to a stream. See `read_events`."""
