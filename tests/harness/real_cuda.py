"""NVIDIA's own libcuda. With no GPU it loads, answers look-ups, and fails in cuInit."""

from functools import cache

from harness import compiler, cuda
from harness.fixtures import CUDA_DRIVERS
from harness.process import Setup, preload, variables

LATEST = max(CUDA_DRIVERS)


def machine(version: int = LATEST) -> Setup:
    """libcuda.so.1 is NVIDIA's, gets no GPU and cannot change this machine."""
    folder = CUDA_DRIVERS[version].path
    return _confined() + variables(LD_LIBRARY_PATH=folder, CUDA_VISIBLE_DEVICES=-1)


@cache
def _confined() -> Setup:
    return preload(compiler.library("libconfine.so", [cuda.PROGRAMS / "confine.c"]))
