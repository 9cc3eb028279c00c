"""CPython's own test suite, with the interpreter that it belongs to."""

from harness.debian import Debian

SUITE = Debian(
    "cpython-suite",
    (
        *("python3.11-minimal", "libpython3.11-minimal", "libpython3.11-stdlib"),
        *("libpython3.11-testsuite", "libexpat1", "libffi8"),
    ),
    suites=("bookworm",),
)
