"""What the watchdog, the report and exit-frees add to a call."""

from functools import partial
from pathlib import Path

import workloads
from harness import amd, hip_programs
from harness.shim import Shim
from measure import PROGRAMS, Cost, Row, per_step, stepper

JUMP = 1
SYNCHRONIZE, COPY, LAUNCH = "cuda_synchronize.c", "cuda_copy.c", "cuda_launch.c"


def watched(source: str, hang_after: str, shim: Shim, _: Path) -> Cost:
    return workloads.cost(workloads.runtime_call(source), shim.on(hang_after=hang_after))


def reported(source: str, shim: Shim, folder: Path) -> Cost:
    return workloads.cost(workloads.runtime_call(source), shim.on(report_dir=folder))


def free(shim: Shim, folder: Path) -> Cost:
    program = stepper(PROGRAMS / "hip_free.c", *hip_programs.hip_flags("6.3.3", ()))
    return per_step([program], shim.on(), amd.machine(folder, [amd.MI100]))


ROWS = [
    Row("cudaStreamSynchronize, watchdog off", partial(watched, SYNCHRONIZE, "off"), JUMP),
    Row("cudaMemcpyAsync, watchdog off", partial(watched, COPY, "off"), 0),
    Row("cudaLaunchKernel, watchdog off", partial(watched, LAUNCH, "off"), 0),
    Row("cudaStreamSynchronize, watchdog on", partial(watched, SYNCHRONIZE, "5m"), 45),
    Row("cudaMemcpyAsync, watchdog on", partial(watched, COPY, "5m"), 45),
    # The target is 45, and is missed: see docs/performance.md.
    Row("cudaLaunchKernel, watchdog on", partial(watched, LAUNCH, "5m"), 52),
    Row("cudaStreamSynchronize, report", partial(reported, SYNCHRONIZE), 100),
    Row("cudaLaunchKernel, report", partial(reported, LAUNCH), 100),
    Row("hipFree, exit-frees, real HIP 6.3.3", free, JUMP + 15),
]
