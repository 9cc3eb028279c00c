"""The rows of the comparison: what is run."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import clock
import null_cuda
from callgrind import instructions
from contenders import SAVER, Contender
from harness import amd, compiler, cuda, torch
from harness.process import Setup, run, variables
from harness.shim import Shim
from measure import PROGRAMS, REPEATS, Cost, in_one_step, stepper

TORCH = "2.9.1"  # both fixes for PyTorch apply to it


@dataclass(frozen=True)
class Steps:
    """A `stepper`, of which one step is measured."""

    command: Sequence[object]
    machine: Setup = field(default_factory=Setup)
    uncounted: Sequence[str] = ()
    repeats: int = REPEATS  # as it was built with

    def instructions(self, preloaded: Setup) -> int:
        setup = preloaded + self.machine
        return in_one_step(self.command, setup, *self.uncounted, repeats=self.repeats)

    def seconds(self, preloaded: Setup) -> float:
        return clock.of_step(self.command, preloaded + self.machine)


@dataclass(frozen=True)
class Process:
    """A program that is measured whole."""

    command: Sequence[object]
    machine: Setup

    def instructions(self, preloaded: Setup) -> int:
        return instructions(self.command, preloaded + self.machine)

    def seconds(self, preloaded: Setup) -> float:
        return clock.of_process(self.command, preloaded + self.machine)


Job = Steps | Process


@dataclass(frozen=True)
class Workload:
    name: str
    # What a contender is to run, or None if it has no part in this.
    job: Callable[[Contender], Job | None]
    runs: int = 9  # its time is the best of so many
    cuda_major: int = null_cuda.MAJOR
    slow: bool = False  # counting it takes minutes


def cost(job: Job, shim: Setup) -> Cost:
    return Cost(job.instructions(Setup()), job.instructions(shim))


def runtime_call(source: str, *uncounted: str) -> Steps:
    return Steps([stepper(PROGRAMS / source, *null_cuda.client_flags())], uncounted=uncounted)


def dlsym(name: str) -> Steps:
    return Steps([stepper(PROGRAMS / "dlsym.c", f'-DNAME="{name}"', "-ldl")])


def dlopen(*flags: str) -> Steps:
    repeats = 10  # Valgrind reads the library's symbols at each load
    name = f'-DLIBRARY="{compiler.library("libempty.so", [], "-xc", "/dev/null")}"'
    program = stepper(PROGRAMS / "dlopen.c", name, "-ldl", *flags, repeats=repeats)
    return Steps([program], repeats=repeats)


def start_up() -> Process:
    missing = 50 - len(Setup().environ())
    padding = variables(**{f"VARIABLE_{index}": "some value" for index in range(missing)})
    return Process(["/bin/true"], padding)


def among_gpus(gpus: int, shim: Shim, folder: Path) -> Setup:
    """The library, with a topology of so many AMD GPUs in ordinary files."""
    amd.write_sysroot(folder, [amd.MI50.twin(255 - index) for index in range(gpus)])
    return shim.on(sysroot=folder)


def _torch_machine() -> Setup:
    return torch.on_simulator(TORCH) + cuda.machine() + variables(PYTHONHASHSEED=0)


@cache
def import_torch() -> Process:
    job = Process([sys.executable, "-c", "import os, torch; os._exit(0)"], _torch_machine())
    run(job.command, job.machine).ok()  # so that no figure includes writing bytecode
    return job


def torch_loop() -> Steps:
    # A run is dear, so it times many short batches, of which some escape disturbance.
    repeats = 50
    sources = [PROGRAMS / "python_step.c", PROGRAMS / "repeat.c"]
    flags = [f"-DREPEATS={repeats}", "-DBATCHES=200", "-Wl,-Bsymbolic"]
    library = compiler.library("libsteps.so", sources, *flags)
    command = [sys.executable, PROGRAMS / "torch_loop.py", library]
    return Steps(command, _torch_machine(), repeats=repeats)


def _past_the_saver(source: str, *uncounted: str) -> Callable[[Contender], Job | None]:
    """It defines only cudaMalloc and cudaFree."""
    return lambda contender: None if contender is SAVER else runtime_call(source, *uncounted)


_with_torch = partial(Workload, runs=5, cuda_major=torch.CUDA_MAJOR[TORCH], slow=True)

WORKLOADS = [
    Workload("forwarded call", _past_the_saver("cuda_runtime_call.c")),
    Workload("cudaMalloc and free", lambda _: runtime_call("malloc_pair.c")),
    Workload("cudaMallocAsync and free", _past_the_saver("allocate_pair.c", *null_cuda.ASKED)),
    Workload("watched call", _past_the_saver("cuda_synchronize.c")),
    Workload("unrelated dlsym", lambda _: dlsym("sqrt")),
    Workload("unrelated dlsym, cu...", lambda _: dlsym("cuserid")),
    Workload("unrelated dlopen", lambda _: dlopen()),
    Workload("process start", lambda _: start_up(), runs=200),
    _with_torch("import torch", lambda _: import_torch()),
    _with_torch("PyTorch loop", lambda _: torch_loop()),
]
