"""gVisor, the sandbox in which several GPU clouds run their customers' containers."""

from pathlib import Path

from harness.debian import Debian

RUNSC = Debian("runsc", ("runsc",), suites=("trixie",), files=("usr/bin/runsc",))


def runsc() -> Path:
    return RUNSC.path / "usr/bin/runsc"
