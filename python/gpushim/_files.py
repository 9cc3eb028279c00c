"""Finds the files that were installed with this module."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path


def library_path() -> str:
    """The absolute path of libgpushim.so."""
    return str(installed("libgpushim.so"))


def installed(name: str) -> Path:
    for file in metadata.files("gpushim") or ():
        place = Path(str(file.locate()))
        if file.name == name and place.is_file():
            return place.resolve()
    raise FileNotFoundError(
        f"{name} is missing: install gpushim again, and not with pip's --target, which drops it"
    )
