"""A CUDA that does next to nothing, so that what a call costs is what an interposer adds."""

from pathlib import Path

from harness import compiler, cuda
from harness.compiler import Flag
from measure import PROGRAMS

MAJOR = 13

# The functions that the stateless allocator adds to a pair. Their own instructions are not ours.
ASKED = ("cudaStream*", "cudaThreadExchangeStreamCaptureMode", "cudaGetDevice")


def runtime(major: int = MAJOR) -> Path:
    """Like the real one, it has its soname for a symbol version."""
    flags = ["-Wno-unused-parameter", "-Wl,--default-symver"]
    return compiler.library(f"libcudart.so.{major}", [PROGRAMS / "null_runtime.c"], *flags)


def driver() -> Path:
    """Empty: it is there for a library that links the driver and never calls it."""
    return compiler.library("libcuda.so.1", [], "-xc", "/dev/null")


def client_flags() -> list[Flag]:
    return [*cuda.headers(MAJOR), *compiler.link_to(runtime())]
