"""Small things that every layer uses: checks, paths, progress, statistics and text."""
