"""What the tests are built for and run on: this machine, or an emulator if cargo cross-compiles."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from harness import aarch64, fixtures
from harness.cache import ROOT
from harness.fixture import Fixture


@dataclass(frozen=True)
class Target:
    processor: str = platform.machine()
    builds: Path = ROOT / "target" / "native"
    tool_prefix: str = ""  # of `cc` and `c++`
    flags: tuple[str, ...] = ()
    neighbours: Fixture = fixtures.NEIGHBOURS
    emulator: tuple[str, ...] = ()  # linked statically, so LD_PRELOAD reaches only its guest

    def programs_own(self, stderr: str) -> str:
        """Without the line that the emulator adds when a program dies of a signal."""
        return re.sub(r"qemu: uncaught target signal .*\n", "", stderr) if self.emulator else stderr


def _aarch64() -> Target:
    return Target(
        processor="aarch64",
        builds=aarch64.BUILDS / "native",
        tool_prefix=aarch64.tool_prefix(),
        flags=(
            # Signed return addresses, as several distributions have by default.
            "-mbranch-protection=standard",
            # A cross linker does not follow a library's RUNPATH to its dependencies.
            "-Wl,--allow-shlib-undefined",
            # The glibc that we build against has only the older form.
            "-Dmallinfo2=mallinfo",
            "-DEMULATED",
        ),
        neighbours=aarch64.SYSTEM,
        emulator=aarch64.emulator(),
    )


TARGET = _aarch64() if os.environ.get("CARGO_BUILD_TARGET", "").startswith("aarch64") else Target()
