"""Provokes the two faults that gpushim cures in PyTorch. Each trial is a forked child.

A probe answers with the `fault` that showed, if one did, and the `state` of its fix.
"""

from __future__ import annotations

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from . import Died, Options, fix_states, in_child

# For a trial's start of the GPU.
PATIENCE = 30
SEED = 1234
STRESS_TRIALS = 4
# What PyTorch raises when it has read a freed entry of the map, and has not crashed.
STALE_ENTRY = ("SetWorkspace", "invalid device pointer")


def lazy_call(_: Options) -> dict[str, str | None]:
    trials = [
        in_child(lambda: _reenter(False), PATIENCE),
        in_child(lambda: _reenter(True), PATIENCE),
    ]
    return next((trial for trial in trials if trial["fault"]), trials[0])


def _reenter(is_queued: bool) -> dict[str, str | None]:
    """Sets the seed from a callback, which runs at once or as the GPU starts."""
    entered, returned = threading.Event(), threading.Event()

    def callback() -> None:
        entered.set()
        torch.cuda.manual_seed(SEED)
        returned.set()

    def take_the_route() -> int:
        if not is_queued:
            torch.cuda.init()
        torch.cuda._lazy_call(callback)
        torch.cuda.init()
        return int(torch.cuda.initial_seed())

    seed = ThreadPoolExecutor().submit(take_the_route)
    while not entered.wait(0.1) and not seed.done():
        pass
    fault, state = None, fix_states().get("torch-lazy-call")
    # With the GPU started, setting a seed takes microseconds.
    if entered.is_set() and not returned.wait(2):
        fault = "deadlock"
    # A PyTorch from before the lock loses a queued callback's seed, which is no fault of the fix.
    elif seed.result() != SEED and state == "applied":
        fault = "the seed was lost"
    return {"fault": fault, "state": state}


def blas_maps(options: Options) -> dict[str, str | None]:
    seconds, state = options.repeats / 10, None
    try:
        for _ in range(STRESS_TRIALS):
            state = in_child(lambda: _stress(seconds), PATIENCE + seconds)
    except Died as death:
        return {"fault": f"it {death}", "state": state}
    except RuntimeError as error:
        symptom = next((symptom for symptom in STALE_ENTRY if symptom in str(error)), None)
        if symptom is None:
            raise
        return {"fault": f"an error that says {symptom}", "state": state}
    return {"fault": None, "state": state}


def _stress(seconds: float) -> str | None:
    """Multiplies on three threads while a fourth clears the workspaces."""
    matrix = torch.ones(2, 2).cuda()
    # Loads cuBLAS, so that the time is spent in the race.
    torch.mm(matrix, matrix)
    end = time.monotonic() + seconds

    def multiply() -> None:
        # Each pair of a thread and a stream is a key in the map.
        streams = [torch.cuda.Stream() for _ in range(8)]
        while time.monotonic() < end:
            for stream in streams:
                with torch.cuda.stream(stream):
                    product = torch.mm(matrix, matrix)
            torch.cuda.synchronize()
            if product.tolist() != [[2, 2], [2, 2]]:
                raise RuntimeError(f"a product is {product.tolist()}")

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(multiply) for _ in range(3)]
        while not all(worker.done() for worker in workers):
            torch._C._cuda_clearCublasWorkspaces()
        for worker in workers:
            worker.result()
    return fix_states().get("torch-blas-maps")
