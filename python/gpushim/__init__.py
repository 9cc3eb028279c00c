"""Turns gpushim on in this interpreter, and starts other processes under it.

Importing this changes nothing.
"""

from __future__ import annotations

from importlib import metadata

from gpushim._activation import activate, status
from gpushim._files import library_path
from gpushim._settings import environ

__all__ = ["activate", "environ", "library_path", "status"]

__version__: str


def __getattr__(name: str) -> str:
    # On request, as it has to search every installed package.
    if name == "__version__":
        return metadata.version("gpushim")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
