"""Small libraries that have the names of real ones."""

import shutil
from pathlib import Path

from harness import compiler
from harness.compiler import Flag
from harness.torch import PROGRAMS


def stub(name: str, *flags: Flag) -> Path:
    """A library with that soname, which can open others."""
    return compiler.library(name, [PROGRAMS / "opener.c"], *flags)


def put(folder: Path, name: str, *flags: Flag) -> str:
    """A copy of one in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    return str(shutil.copy(stub(name, *flags), folder))


def needing(*names: str) -> list[Flag]:
    """Flags for a library that links those, and has no path to them."""
    return ["-Wl,--no-as-needed", *map(stub, names)]


def runpath(folder: object) -> str:
    return f"-Wl,--enable-new-dtags,-rpath,{folder}"
