"""Briefings that drift, a scripted agent, and rivals. `sigmamem_jax.errands` exports these."""
