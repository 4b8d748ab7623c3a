"""The `sigmamem` command. A command imports jax only once it runs, so `--help` is instant."""
