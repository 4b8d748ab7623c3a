"""Builds the CPU kernel. If that fails, as with no compiler, the package installs without it."""

from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

jaxlib = find_spec("jaxlib")
kernel = Extension(
    "sigmamem_jax.kernels._fused",
    ["sigmamem_jax/kernels/fused.cc", "sigmamem_jax/kernels/moments.cc"],
    depends=["sigmamem_jax/kernels/fused.h"],
    include_dirs=[str(Path(jaxlib.origin).parent / "include")] if jaxlib else [],
    extra_compile_args=["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-w", "-Wno-psabi"],
    py_limited_api=True,  # it is loaded by ctypes, so one wheel serves every Python
    optional=True,
)
setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
