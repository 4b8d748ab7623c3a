"""Arrays in, arrays out. The derivation is in the repository's kernels/README.md."""
