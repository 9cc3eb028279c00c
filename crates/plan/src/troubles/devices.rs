//! GPUs that a program does not see or cannot use, though their driver works.

use super::trouble::Trouble;
use crate::rules::no_gpu;

pub(super) const DEVICES: &[Trouble] = &[
    Trouble {
        rules: &["device-locked", "device-withheld"],
        errors: no_gpu::ANY,
        cause: "This user cannot open a device file, or the container was not given it.",
        cure: "The doctor names the group to join, or the flag to pass.",
    },
    Trouble {
        rules: &["mask-leaves-nothing", "devices-unmet"],
        errors: no_gpu::ANY,
        cause: "A mask leaves no GPU, or `GPUSHIM_DEVICES` [cannot be \
                met](devices.md#when-the-settings-cannot-be-met).",
        cure: "`gpushim devices` says why each GPU is hidden.",
    },
    Trouble {
        rules: &["gpu-unsupported", "device-out-of-range"],
        errors: no_gpu::AMD,
        cause: "This HIP does not know the card, the driver does not offer it, or a device's \
                number is past what this ROCr accepts.",
        cure: "Try a later ROCm.",
    },
    Trouble {
        rules: &["gfx-override-unsuitable"],
        errors: &["Memory access fault by GPU"],
        cause: "`HSA_OVERRIDE_GFX_VERSION` makes a card pass for one of another family.",
        cure: "From ROCm 6.3, set it for each node. Before that, leave the card out with \
               `--devices`.",
    },
    Trouble {
        rules: &[],
        errors: &["initialization error", "Cannot re-initialize CUDA in forked subprocess"],
        cause: "The process [was forked after the GPU had \
                started](crashes.md#a-fork-after-initialisation).",
        cure: "Use Python's `spawn` start method.",
    },
    Trouble {
        rules: &[],
        errors: &[],
        cause: "The work lands on the wrong card, or on the integrated one.",
        cure: "[Choose or order the GPUs](devices.md).",
    },
    Trouble {
        rules: &[],
        errors: &[],
        cause: "The program stands still.",
        cure: "`--hang-after 1m` [names the call](crashes.md#a-hang).",
    },
    Trouble {
        rules: &[],
        errors: &["out of memory"],
        cause: "The GPU is full, another process has it, or a limit is reached.",
        cure: "Under `gpushim run`, the program [is told which](memory.md#running-out).",
    },
    Trouble {
        rules: &[],
        errors: &["an illegal memory access was encountered", "device-side assert triggered"],
        cause: "A kernel has failed, perhaps long before the call that says so.",
        cure: "`--hang-after 1h` [names the first call to see it](crashes.md#an-illegal-address).",
    },
    Trouble {
        rules: &[],
        errors: &["ChildFailedError"],
        cause: "One rank of a job has failed, and taken the others with it.",
        cure: "With `--report-dir`, `gpushim report` [tells which was first](report.md#reading-a-job).",
    },
    Trouble {
        rules: &[],
        errors: &["shared memory segment"],
        cause: "A job on several GPUs fails in a container with 64 MiB of `/dev/shm`.",
        cure: "Pass `--shm-size=1g` or `--ipc=host`.",
    },
    Trouble {
        rules: &["gpus-unreadable", "setting", "probe"],
        errors: &[],
        cause: "The doctor cannot read a driver's file or one of your settings, or its \
                [probe](doctor.md#the-probe) has failed.",
        cure: "The problem names which.",
    },
];
