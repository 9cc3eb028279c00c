//! Device variables that leave a program with no GPU.

use super::{Evidence, Grade, Row};

const ON_AMD: Evidence = Evidence {
    vendor: "AMD",
    grade: Grade::Reproduced,
    seen_on: "HIP 5.7.1, 6.0.2, 6.1.0, 6.3.3, 6.4.3 and 7.2.4",
};

pub const SPELLING: Row = Row {
    name: "mask-spelling",
    summary: "a `*_VISIBLE_DEVICES` such as `[0, 1]`, which leaves no GPU, means what it \
              plainly says",
    symptom: "The program finds no GPU, or quietly runs on the CPU.",
    applies_to: "A `ROCR_`, `HIP_` or `CUDA_VISIBLE_DEVICES` at process start that leaves no GPU, \
                 and is a list in another spelling, a range or `all`.",
    targets: &[],
    action: "respell the mask",
    limits: "A mask that leaves some GPUs, repeats one or has no plain meaning gets a warning and \
             stays as it is. Empty, `-1` and `none` stay none. A mask that the program sets for \
             itself is not seen.",
    upstream: "The runtimes are strict by design.",
    links: &["https://github.com/UKGovernmentBEIS/inspect_ai/pull/1707"],
    evidence: &[
        ON_AMD,
        Evidence {
            vendor: "NVIDIA",
            grade: Grade::Modelled,
            seen_on: "the parsing that NVIDIA documents and PyTorch imitates",
        },
    ],
};

pub const STACKED: Row = Row {
    name: "mask-stacked",
    summary: "the same list in two stacked masks, which leaves no GPU, is applied once",
    symptom: "A job finds no GPU unless it was given GPU 0, typically under Slurm.",
    applies_to: "A machine with no NVIDIA GPU, when `ROCR_VISIBLE_DEVICES` and `HIP_` or \
                 `CUDA_VISIBLE_DEVICES` hold the same numbers at process start and leave no GPU.",
    targets: &[],
    action: "renumber the second mask from 0",
    limits: "`ROCR_VISIBLE_DEVICES` stays as it is. Masks that leave some GPUs get a warning and \
             stay as they are.",
    upstream: "The masks stack by design.",
    links: &["https://github.com/Parsl/parsl/issues/3858"],
    evidence: &[ON_AMD],
};

pub const OVERRIDE_SPELLING: Row = Row {
    name: "gfx-override-spelling",
    summary: "an empty or misspelt `HSA_OVERRIDE_GFX_VERSION` no longer hides every GPU",
    symptom: "The program finds no GPU, typically in a container that passes `${VAR:-}`.",
    applies_to: "A machine with an AMD GPU, when `HSA_OVERRIDE_GFX_VERSION` or a node's own is \
                 empty at process start, or names a processor as `gfx1030` or `\"10.3.0\"` does.",
    targets: &[],
    action: "respell the override, or remove an empty one",
    limits: "A value that names no known processor gets a warning and stays as it is. Whether \
             the override suits the card is for `gpushim doctor` to say.",
    upstream: "A fix for the empty value is in rocm-systems pull request 5686; 7.2.4 lacks it.",
    links: &["https://github.com/ROCm/ROCR-Runtime/issues/354"],
    evidence: &[ON_AMD],
};
