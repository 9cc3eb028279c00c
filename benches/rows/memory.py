"""What the memory limit and the report add to an allocation and its free."""

from functools import partial
from pathlib import Path

import null_cuda
import workloads
from harness import cuda
from harness.shim import Shim
from measure import PROGRAMS, Cost, Row, per_step, stepper

# The simulated driver's own instructions, which say nothing of the real one's.
DRIVER = ("cuMem*", "cuCtx*", "cuStream*")


def limited(arguments: list[str], shim: Shim, _: Path) -> Cost:
    program = stepper(PROGRAMS / "driver_pair.c", *cuda.client_flags(13, "none", libcuda=True))
    return per_step([program, *arguments], shim.on(memory_limit="1g"), cuda.machine(), *DRIVER)


def reported(shim: Shim, folder: Path) -> Cost:
    job = workloads.runtime_call("malloc_pair.c", *null_cuda.ASKED)
    return workloads.cost(job, shim.on(report_dir=folder))


ROWS = [
    Row("cuMemAlloc and free, memory limit", partial(limited, []), 300),
    Row("cuMemAllocAsync and free, memory limit", partial(limited, ["async"]), 300),
    # The target is 300, and is missed: see docs/performance.md.
    Row("cudaMalloc and free, report", reported, 370),
]
