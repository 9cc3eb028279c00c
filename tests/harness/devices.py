"""What a program finds: the GPUs that the real HIP lists, and the variables that chose them."""

from collections.abc import Sequence
from pathlib import Path

from harness import hip_programs, host
from harness.amd import Gpu
from harness.process import Result, Setup, variables

_SHORT_NAMES = {
    "rocr": "ROCR_VISIBLE_DEVICES",
    "hip": "HIP_VISIBLE_DEVICES",
    "cuda": "CUDA_VISIBLE_DEVICES",
    "order": "CUDA_DEVICE_ORDER",
    "override": "HSA_OVERRIDE_GFX_VERSION",
}


def masks(**values: str) -> Setup:
    """`masks(hip="1")` sets HIP_VISIBLE_DEVICES, and so on."""
    return variables(**{_SHORT_NAMES[name]: value for name, value in values.items()})


def gpu_env() -> list[Path]:
    """A command like `env`. Unlike that, it has a GPU library, and so hears what gpushim says."""
    return [host.program("gpu_env")]


def masks_in(result: Result) -> dict[str, str]:
    """The same, read back from the output of `env`."""
    found = dict(line.partition("=")[::2] for line in result.ok().lines)
    return {short: found[name] for short, name in _SHORT_NAMES.items() if name in found}


def list_gpus(version: str = "6.3.3") -> Path:
    return hip_programs.program("list_gpus", version)


def listed(result: Result, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Which of `gpus` the output of `list_gpus` names, in its order."""
    by_address = {gpu.pci_address: gpu for gpu in gpus}
    return [by_address[line.split()[-1]] for line in result.ok().lines]
