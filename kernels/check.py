"""Check every kernel against float64 NumPy on this machine's default JAX device."""

import sys

from sigmamem_jax.cli.app import main

sys.argv[1:1] = ["bench", "--only", "check"]
main()
