"""Puts the built prefix into the wheel, so that pip installs it into the environment's own.

The command is the real executable: a Python script in front of it would pass Python's signal and
locale settings on to the program that it runs.
"""

from __future__ import annotations

import os
import runpy
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Prefix(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = TemporaryDirectory()
        prefix = Path(self.folder.name)
        runpy.run_path(str(Path(self.root) / "packaging/stage.py"))["stage"](prefix)

        # Only scripts/package links against an old glibc, and so only it may promise manylinux.
        native = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{os.environ.get('WHEEL_PLATFORM', native)}"
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {str(prefix / "bin/gpushim"): "gpushim"}
        # A wheel cannot hold a link, so the soname is a second copy.
        libraries = [*prefix.glob("lib/libgpushim.so*"), prefix / "lib/libgpushim_activate.so"]
        shipped = [prefix / "include", prefix / "share", *libraries]
        build_data["shared_data"] = {str(path): str(path.relative_to(prefix)) for path in shipped}
