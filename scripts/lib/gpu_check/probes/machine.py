"""Finds a runtime that has a GPU, and says what the machine is."""

from __future__ import annotations

import ctypes
import platform
from importlib import metadata

from . import Options, describe_error, vendor

RUNTIMES = (
    *(f"libcudart.so.{major}" for major in (13, 12, "11.0")),
    *(f"libamdhip64.so{major}" for major in (".7", ".6", ".5", "")),
)


def describe(_: Options) -> dict[str, object]:
    reasons = []
    for library in vendor.candidates(*RUNTIMES):
        try:
            return _describe(library._name)
        except RuntimeError as error:
            reasons.append(f"{library._name}: {describe_error(error)}")
    raise RuntimeError(f"no GPU: {'; '.join(reasons) or 'no CUDA or HIP runtime was found'}")


def _describe(path: str) -> dict[str, object]:
    runtime, name = vendor.Runtime(path), ctypes.create_string_buffer(256)
    count = runtime.number("GetDeviceCount")
    names = vendor.driver() if runtime.prefix == "cuda" else runtime
    names.call("DeviceGetName", name, len(name), 0)
    return {
        "gpu": name.value.decode(errors="replace"),
        "gpus": count,
        "runtime": path,
        "runtime_version": runtime.number("RuntimeGetVersion"),
        "driver_version": runtime.number("DriverGetVersion"),
        "system": platform.platform(),
        "python": platform.python_version(),
        **{package: _version(package) for package in ("torch", "triton", "ctranslate2")},
    }


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
