"""What a program pays that has little or nothing to do with GPUs."""

from functools import partial
from pathlib import Path

import footprint
import workloads
from harness.process import Setup
from harness.shim import Shim, build
from measure import Cost, Percent, Row


def start_up(shim: Shim, _: Path) -> Cost:
    return workloads.cost(workloads.start_up(), shim.on())


def shipped_start_up(_: Shim, folder: Path) -> Cost:
    return start_up(build("shipped"), folder)


def dlsym(name: str, shim: Shim, _: Path) -> Cost:
    return workloads.cost(workloads.dlsym(name), shim.on())


def private_memory(shim: Shim, _: Path) -> Cost:
    return Cost(footprint.private(Setup()), footprint.private(shim.on()))


ROWS = [
    # Less than nvshare's, the leanest GPU interposer that we know of.
    Row("process start, 50 variables", start_up, 92_000 - 1),
    Row("process start, as shipped", shipped_start_up, 92_000 - 1),
    Row("unrelated dlsym", partial(dlsym, "sqrt"), Percent(10)),
    Row("unrelated dlsym, cu...", partial(dlsym, "cuserid"), Percent(10)),
    Row("private memory, in KiB", private_memory, 256 - 1),
]
