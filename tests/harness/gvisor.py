"""gVisor, the sandbox in which several GPU clouds run their customers' containers."""

from harness.debian import Debian

RUNSC = Debian("runsc", ("runsc",), suites=("trixie",), files=("usr/bin/runsc",))
