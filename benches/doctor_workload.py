"""An environment for the doctor to examine: torch 2.9.1 with all that it requires, and NumPy."""

import shutil
from pathlib import Path

from harness.environments import Environment, listed, records
from harness.process import Setup
from harness.shim import Shim


def prepare(copies: int, shim: Shim, folder: Path) -> tuple[list[object], Setup]:
    """The command and its machine. Each package is there `copies` times, with files of its own."""
    env = Environment(folder).add_torch().add_numpy()
    for info in records(env.site):
        for copy in range(1, copies):
            twin = shutil.copytree(info, info.with_name(f"copy{copy}_{info.name}"))
            (twin / "RECORD").write_text("".join(f"copy{copy}/{name},,\n" for name in listed(info)))
    for copy in range(1, copies):
        (env.site / f"copy{copy}").symlink_to(".")
    return [shim.command, "doctor", "--python", env.prefix], env.machine
