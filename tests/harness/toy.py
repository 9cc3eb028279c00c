"""Toy runtimes that tell which copy they are, and the programs that load them."""

from functools import cache
from pathlib import Path

from harness import compiler
from harness.cache import TESTS, digest
from harness.compiler import Flag
from harness.process import Setup, variables

SOURCES = TESTS / "programs" / "loader"
FUNCTION = "cudaRuntimeGetVersion"

# Far longer than any of these programs runs: it only turns a deadlock into a failure.
DEADLOCK = 60

# A module without the usual start-up code never calls `__gmon_start__`.
UNSEEN = ("-nostartfiles",)


def program(source: str, *flags: Flag) -> Path:
    return compiler.program(Path(source).stem, [SOURCES / source], *flags, "-ldl")


def library(name: str, source: str, *flags: Flag) -> Path:
    return compiler.library(name, [SOURCES / source], *flags, "-ldl")


@cache
def runtime(number: int, *, versioned: bool = False, flags: tuple[str, ...] = ()) -> Path:
    """Two versions of libcudart have different symbol versions. Two copies of HIP do not."""
    flags += ("-Wl,--default-symver",) * versioned
    name = f"libtoy{number}{'v' * versioned}.so"
    return library(name, "toy_runtime.c", f"-DNUMBER={number}", *flags)


@cache
def plugin(*libraries: Path, flags: tuple[str, ...] = ()) -> Path:
    name = f"libplugin-{digest(libraries, flags)}.so"
    return library(name, "plugin.c", *compiler.link_to(*libraries), *flags)


@cache
def whole() -> Path:
    """A plugin that is its own runtime, so that each copy of the file is another runtime."""
    return library("libwhole.so", "plugin.c", SOURCES / "toy_runtime.c", "-DNUMBER=1")


@cache
def interposer(*flags: str) -> Path:
    return library("libinterposer.so", "interposer.c", *flags)


@cache
def client(source: str, *flags: Flag) -> Path:
    """A program that is linked to runtime 1."""
    return program(source, "-DLINKED", *compiler.link_to(runtime(1)), *flags)


def profile_in(folder: Path) -> Setup:
    """Keeps the profile of a program built with `-pg` out of the current directory."""
    return variables(GMON_OUT_PREFIX=folder / "profile")


def steps(script: str, host: Path | None = None, **paths: Path) -> list[object]:
    """The command for host.c's steps, in which `paths` go by their names: "open:a linked:a"."""
    words = (word.partition(":") for word in script.split())
    arguments = (f"{verb}:{paths[name]}" if name else verb for verb, _, name in words)
    return [host or program("host.c"), *arguments]
