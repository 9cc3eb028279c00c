//! Faults that were reported on macOS and Windows.

use gpushim_abi::Api;

use super::{Evidence, Grade, Row, Target};
use crate::Version;

pub const METAL_SYNC: Row = Row {
    name: "metal-sync",
    summary: "a wait on a Metal command buffer covers all work committed before it",
    symptom: "On an Apple GPU, `torch.mps.synchronize()` returns while earlier work is still \
              running, and the program reads stale results.",
    applies_to: "A process that uses Metal, when a wait on a command buffer ends before the \
                 buffers ahead of it in its queue have finished.",
    targets: &[],
    action: "wait for those buffers too",
    limits: "macOS is untested: nobody has run gpushim there. A wait on a buffer that is never \
             committed still never ends. A non-blocking copy whose source is freed too soon is a \
             different fault, with the same report.",
    upstream: "PyTorch's fix was reverted, because its wait could last for ever.",
    links: &[
        "https://github.com/pytorch/pytorch/issues/139550",
        "https://github.com/pytorch/pytorch/pull/140725",
        "https://github.com/pytorch/pytorch/pull/141296",
    ],
    evidence: &[Evidence {
        vendor: "Apple",
        grade: Grade::Modelled,
        seen_on: "Linux, with the GNU Objective-C runtime and stand-ins for Metal and PyTorch",
    }],
};

pub const MIOPEN_HOST_ARRAYS: Row = Row {
    name: "miopen-host-arrays",
    summary: "MIOpen's CTC loss gets host copies of the arrays that it reads on the host",
    symptom: "`ctc_loss` on an AMD GPU crashes in `miopenGetCTCLossWorkspaceSize`.",
    applies_to: "A call to MIOpen's CTC loss whose labels or lengths are in GPU memory that the \
                 host cannot read.",
    targets: &[Target { api: Api::Miopen, faulty: Version::EVERY, harmful_from: None }],
    action: "give MIOpen host copies",
    limits: "The crash was reported on Windows, where gpushim does not run; Linux has it only \
             where the host cannot address all of a GPU's memory. Each copy waits for the \
             handle's stream, so a call during graph capture cannot be rescued.",
    upstream: "Fixed on PyTorch's main branch in April 2026, and on ROCm's release branch for 2.11.",
    links: &["https://github.com/pytorch/pytorch/pull/179264"],
    evidence: &[Evidence {
        vendor: "AMD",
        grade: Grade::Reproduced,
        seen_on: "MIOpen 7.2.4, up to the launch of its kernels",
    }],
};
