"""One step of a job in which rank 2 meets the trouble that the argument names."""

import ctypes
import os
import signal
import sys

import torch
from torch import distributed

distributed.init_process_group("gloo")
tensor = torch.empty(1, device="cuda")
distributed.barrier()
trouble = sys.argv[1] if distributed.get_rank() == 2 else None
if trouble == "memory":
    torch.empty(8 << 30, dtype=torch.uint8, device="cuda")
if trouble == "hang":
    ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(None, ctypes.CDLL(None).pause, None)
if trouble == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
distributed.all_reduce(tensor.cpu())
