"""Every real release of HIP that the tests have, and how a program gets to run on each.

Debian's releases need a newer glibc than the machine may have, so each brings its own.
"""

from pathlib import Path

from harness import compiler, fixtures
from harness.compiler import Flag
from harness.debian import LIBRARIES

RELEASES = tuple(sorted({*fixtures.HIP, *fixtures.DEBIAN_HIP}))

_LOADER = "ld-linux-x86-64.so.2"


def libraries(version: str) -> Path:
    if version in fixtures.HIP:
        return fixtures.HIP[version].path / "lib"
    return fixtures.DEBIAN_HIP[version].path / LIBRARIES


def library(version: str, name: str) -> Path:
    return min(libraries(version).glob(f"{name}.so*"))


def link_flags(version: str) -> list[Flag]:
    return [*compiler.link_to(library(version, "libamdhip64")), *glibc_flags(version)]


def glibc_flags(version: str) -> list[Flag]:
    """For a program that loads this release, sooner or later."""
    return [] if version in fixtures.HIP else built_for(libraries(version))


def launcher(version: str) -> list[object]:
    """Goes before a command that we did not build, and that loads this release."""
    return [] if version in fixtures.HIP else started_in(libraries(version))


def built_for(folder: Path) -> list[Flag]:
    # Unlike RUNPATH, an RPATH also serves what the libraries load, such as comgr.
    return [
        f"-Wl,--dynamic-linker={folder / _LOADER},-rpath={folder},--disable-new-dtags",
        "-Wl,--allow-shlib-undefined",
    ]


def started_in(folder: Path, *more: Path) -> list[object]:
    return [folder / _LOADER, "--library-path", ":".join(map(str, (folder, *more)))]
