"""The unwinders that a program can have in place of GCC's."""

from pathlib import Path

from harness.debian import LIBRARIES, Debian

PACKAGES = Debian("unwinders", ("libunwind-14", "libunwind8"), suites=("bookworm",))


def llvm() -> Path:
    return PACKAGES.path / "usr/lib/llvm-14/lib/libunwind.so.1"


def nongnu() -> Path:
    return PACKAGES.path / LIBRARIES / "libunwind.so.8"
