"""What the watchdog and exit-frees add to a call."""

from functools import partial
from pathlib import Path

import workloads
from harness import amd, hip_programs
from harness.shim import Shim
from measure import PROGRAMS, Cost, Row, per_step, stepper

JUMP = 1


def synchronize(hang_after: str, shim: Shim, _: Path) -> Cost:
    job = workloads.runtime_call("cuda_synchronize.c")
    return workloads.cost(job, shim.on(hang_after=hang_after))


def free(shim: Shim, folder: Path) -> Cost:
    program = stepper(PROGRAMS / "hip_free.c", *hip_programs.hip_flags("6.3.3", ()))
    return per_step([program], shim.on(), amd.machine(folder, [amd.MI100]))


ROWS = [
    Row("cudaStreamSynchronize, watchdog off", partial(synchronize, "off"), JUMP),
    Row("cudaStreamSynchronize, watchdog on", partial(synchronize, "5m"), 100),
    Row("hipFree, exit-frees, real HIP 6.3.3", free, JUMP + 15),
]
