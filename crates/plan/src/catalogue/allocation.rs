//! Stream-ordered pools and caching allocators.

use gpushim_abi::Api;

use super::{Evidence, Grade, Row, Target};
use crate::Version;

pub const POOL_RETRY: Row = Row {
    name: "hip-pool-retry",
    summary: "HIP's stream-ordered pool runs out of memory only when the GPU has, and survives it",
    symptom: "`hipMallocAsync` runs out of memory on a GPU that is nearly empty. On HIP 7.2 the \
              failed call keeps all free memory or never returns, the exit aborts with \"double free detected\", \
              and the first call can deadlock with a thread that waits for an event.",
    applies_to: "HIP 5.2 to 6.4, and 7.2 and later, outside graph capture. On the old heap it \
                 acts after an out-of-memory that the pool's idle bytes could cover. On 7.2's \
                 virtual-memory heap it acts before a request that exceeds the free memory.",
    targets: &[
        Target {
            api: Api::Hip,
            faulty: Version::new(5, 2)..Version::new(7, 0),
            harmful_from: None,
        },
        Target { api: Api::Hip, faulty: Version::new(7, 2)..Version::NEVER, harmful_from: None },
    ],
    action: "trim the pool to make room, and refuse only what cannot fit",
    limits: "It waits at most two seconds for earlier frees to take effect. It trims the pool \
             that is asked and, on the old heap, the device's current and default pools. On the \
             virtual-memory heap, a request that HIP might be able to serve always reaches it, \
             so the leak remains possible: when the pool's idle memory lies in the wrong place \
             and cannot be trimmed, or when another process or a plain allocation takes the \
             memory at that moment.",
    upstream: "Reported fixed in HIP 7.0, but 7.2.4 has it. 7.0 and 7.1 are untested and left \
               alone.",
    links: &[
        "https://github.com/ROCm/hip/issues/3775",
        "https://github.com/kokkos/kokkos/issues/8008",
        "https://github.com/ROCm/rocm-systems/issues/11642",
        "https://github.com/ROCm/rocm-systems/issues/10529",
    ],
    evidence: &[Evidence {
        vendor: "AMD",
        grade: Grade::Reproduced,
        seen_on: "HIP 5.7.1, 6.0.2, 6.1.0, 6.3.3, 6.4.3 and 7.2.4",
    }],
};

pub const POOL_CORRUPTION: Row = Row {
    name: "hip-pool-corruption",
    summary: "on the ROCm versions and cards where the pool is reported to corrupt memory, its \
              faulty heap is avoided",
    symptom: "Memory from `hipMallocAsync` reads back as zeros, with no error. faster-whisper \
              drops most of a transcript.",
    applies_to: "HIP 7.2 and later, with a gfx103x, gfx110x, gfx115x or gfx120x GPU visible.",
    targets: &[Target {
        api: Api::Hip,
        faulty: Version::new(7, 2)..Version::NEVER,
        harmful_from: None,
    }],
    action: "default DEBUG_HIP_MEM_POOL_VMHEAP to 0, and CTranslate2's allocator to cub_caching",
    limits: "Your own value of either variable stands. If HIP is a build that opens ROCr by \
             itself, the choice is made when it loads, and child processes inherit the first \
             variable. HIP's older heap wastes up to an eighth of each block that it reuses; where \
             that fails a request, a line says so. On gfx1030, \
             only the CTranslate2 half is confirmed by a report. `cub_caching` belongs to a thread: \
             if the one that loaded a model ends before the model is released, set \
             `CT2_CUDA_ALLOCATOR=simple`.",
    upstream: "No fixed release is known.",
    links: &[
        "https://github.com/ROCm/rocm-systems/issues/10943",
        "https://github.com/OpenNMT/CTranslate2/issues/2090",
    ],
    evidence: &[Evidence {
        vendor: "AMD",
        grade: Grade::Modelled,
        seen_on: "a stand-in for HIP 7.2; the real 7.2.4 is seen to change its heap",
    }],
};

const fn every_release_of(api: Api) -> Target {
    Target { api, faulty: Version::EVERY, harmful_from: None }
}

pub const POOL_UNSUPPORTED: Row = Row {
    name: "pool-unsupported",
    summary: "on a device with no pools, the stateless allocator serves instead of an error",
    symptom: "`cudaMallocAsync` returns error 801, on a fractional cloud GPU or an older card.",
    applies_to: "CUDA and HIP, on each device for which the vendor has answered \"not supported\".",
    targets: &[
        every_release_of(Api::CudaRuntime),
        every_release_of(Api::CudaDriver),
        every_release_of(Api::Hip),
    ],
    action: "serve that device with plain allocations",
    limits: "Graph capture and questions about the pool still get the vendor's error, so \
             PyTorch's `cudaMallocAsync` back end still fails there. No HIP release is known to \
             give that answer.",
    upstream: "Such devices lack pools by design.",
    links: &["https://github.com/AcademySoftwareFoundation/openvdb/issues/2255"],
    evidence: &[Evidence {
        vendor: "NVIDIA",
        grade: Grade::Modelled,
        seen_on: "a simulated driver",
    }],
};

pub const CT2_SIMPLE: Row = Row {
    name: "ct2-simple-allocator",
    summary: "`CT2_CUDA_ALLOCATOR=simple` or `none` works in CTranslate2 builds that lack it",
    symptom: "CTranslate2 raises \"Invalid CUDA allocator simple\".",
    applies_to: "CTranslate2 as a shared library, when `CT2_CUDA_ALLOCATOR` is `simple` or `none`, \
                 or is unset under the stateless allocator.",
    targets: &[],
    action: "give CTranslate2 an allocator that only allocates and frees",
    limits: "Each free waits for the device, so inference is slower. The hang for which this \
             allocator was proposed is on Windows and unconfirmed; it is not claimed as fixed.",
    upstream: "Proposed, and not in CTranslate2 4.9.4.",
    links: &["https://github.com/OpenNMT/CTranslate2/pull/2044"],
    evidence: &[
        Evidence { vendor: "NVIDIA", grade: Grade::Reproduced, seen_on: "CTranslate2 4.9.4" },
        Evidence {
            vendor: "AMD",
            grade: Grade::Modelled,
            seen_on: "a stand-in for its ROCm build, over HIP 6.3.3",
        },
    ],
};
