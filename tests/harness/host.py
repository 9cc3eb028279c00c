"""The programs of programs/host, which do the unusual things that real processes do."""

from functools import cache
from pathlib import Path

from harness import compiler
from harness.cache import TESTS
from harness.compiler import Flag

SOURCES = TESTS / "programs" / "host"


@cache
def runtime() -> Path:
    return compiler.library("libcudart.so.12", [SOURCES / "lockless_runtime.c"])


def program(name: str, *flags: Flag) -> Path:
    """Linked to that runtime."""
    return compiler.program(name, [SOURCES / f"{name}.c"], *compiler.link_to(runtime()), *flags)
