"""What `sigmamem bench` and the scripts in `benchmarks/` measure, and how."""
