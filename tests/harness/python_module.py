"""The Python module over one build of gpushim, with no wheel to wait for."""

import sys
from functools import cache
from pathlib import Path

from harness import compiler
from harness.cache import ROOT, digest, fill_once
from harness.packages import VERSION
from harness.shim import Shim


def files(shim: Shim) -> list[Path]:
    return [shim.command, shim.library, shim.library.with_name("libgpushim_activate.so")]


def install(site: Path, binaries: list[Path]) -> Path:
    """Records `binaries` as the package's own, where they lie."""
    info = site / f"gpushim-{VERSION}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: gpushim\nVersion: {VERSION}\n")
    (info / "RECORD").write_text("".join(f"{file},,\n" for file in binaries))
    (site / "gpushim").symlink_to(ROOT / "python/gpushim")
    return site


@cache
def site(shim: Shim) -> Path:
    folder = compiler.BUILDS / f"site-{digest(str(shim.library), VERSION)}"
    return fill_once(folder, lambda empty: install(empty, files(shim)))


def script(site: Path, code: str, python: Path | str = sys.executable) -> list[object]:
    """The command that runs `code` with the module imported. PYTHONPATH stays free."""
    start = f"import ctypes, json, os, subprocess, sys; sys.path.append({str(site)!r})"
    return [python, "-c", f"{start}; import gpushim\n{code}"]
