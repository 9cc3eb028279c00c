"""The doctor's memory. Its time is among the budgets."""

from functools import partial
from pathlib import Path

import doctor_workload
from harness import compiler
from harness.process import run
from harness.shim import Shim
from measure import PROGRAMS, Cost, Row


def peak_memory(copies: int, shim: Shim, folder: Path) -> Cost:
    command, machine = doctor_workload.prepare(copies, shim, folder)
    gauge = compiler.program("peak_memory", [PROGRAMS / "peak_memory.c"])
    return Cost(0, int(run([gauge, *command], machine).ok().lines[-1]) // 1024)


ROWS = [
    Row("doctor, torch, in MiB", partial(peak_memory, 1), 190),
    Row("doctor, ten times the packages, in MiB", partial(peak_memory, 10)),
]
