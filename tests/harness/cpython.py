"""CPython's own test suite, with the interpreter and the library that it belongs to."""

from pathlib import Path

from harness.debian import LIBRARIES, Debian

SUITE = Debian(
    "cpython-suite",
    (
        *("python3.11-minimal", "libpython3.11-minimal", "libpython3.11-stdlib"),
        *("libpython3.11", "libpython3.11-testsuite", "libexpat1", "libffi8"),
    ),
    suites=("bookworm",),
)


def interpreter() -> Path:
    return SUITE.path / "usr/bin/python3.11"


def library() -> Path:
    return SUITE.path / LIBRARIES / "libpython3.11.so.1.0"


def library_path() -> str:
    """Where both find what they link."""
    return f"{SUITE.path / LIBRARIES}:{SUITE.path / LIBRARIES.removeprefix('usr/')}"
