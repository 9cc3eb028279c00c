//! Unlike AMD GPUs in one machine.

use gpushim_abi::Api;

use super::{Evidence, Grade, Row, Target};
use crate::Version;

pub const MIXED: Row = Row {
    name: "hip-mixed-arch",
    summary: "HIP 6.0 with three or more architectures starts, with every GPU usable",
    symptom: "A program that carries GPU code segfaults at its first HIP call.",
    applies_to: "HIP 6.0, when three or more architectures are visible as HIP starts.",
    targets: &[Target {
        api: Api::Hip,
        faulty: Version::new(6, 0)..Version::new(6, 1),
        harmful_from: Some(Version::new(6, 1)),
    }],
    action: "switch HIP to its other unbundler, which keeps every GPU",
    limits: "HIP alone sees `HIP_USE_RUNTIME_UNBUNDLER=1`. The program and its children do \
             not, because on 6.1 and later that variable breaks every launch. If you set it \
             to a number, `true` or `false`, your value stands.",
    upstream: "Fixed in HIP 6.1.0.",
    links: &["https://github.com/ROCm/legacy-rocm-build/issues/2874"],
    evidence: &[Evidence { vendor: "AMD", grade: Grade::Reproduced, seen_on: "HIP 6.0.2" }],
};

pub const MISSING: Row = Row {
    name: "hip-missing-arch",
    summary: "a GPU that the program has no code for no longer breaks the others, or crashes it",
    symptom: "Launches fail with \"invalid device function\" on GPUs that the program was built \
              for, while another GPU, typically an integrated one, is visible. On HIP 7.1 and \
              7.2 such a launch segfaults, as does one on a GPU that really has no code.",
    applies_to: "HIP 6.0 to 7.2, when a fat binary has code for some visible GPUs but not all. \
                 On 7.1 and 7.2, also any launch of a kernel that has no code for its GPU.",
    targets: &[Target {
        api: Api::Hip,
        faulty: Version::new(6, 0)..Version::new(7, 3),
        harmful_from: None,
    }],
    action: "keep every GPU and let only the launches that have no code fail",
    limits: "The other GPUs are not rescued if a bundle is compressed, truncated, has a full \
             header, or has a generic, SPIR-V or unknown entry; a launch that fails is still kept \
             from crashing. With `HIP_ENABLE_DEFERRED_LOADING=0`, HIP aborts on such a GPU \
             regardless, as 6.4 does when a library that it cannot load for the first GPU \
             arrives after HIP has started. Code loaded with `hipModuleLoad` is not covered, nor are launches \
             through `hipLaunchKernelExC` or `hipLaunchByPtr`.",
    upstream: "Not fixed in HIP 7.2.4. The crash is reported from 7.1.1 on, and a fix for it has \
               been merged. Releases after 7.2 are untested and left alone.",
    links: &[
        "https://github.com/ROCm/clr/issues/51",
        "https://github.com/ROCm/rocm-systems/issues/2805",
        "https://github.com/ROCm/rocm-systems/issues/2484",
    ],
    evidence: &[Evidence {
        vendor: "AMD",
        grade: Grade::Reproduced,
        seen_on: "HIP 6.0.2, 6.1.0, 6.3.3, 6.4.3 and 7.2.4, and llama.cpp on 6.4.3",
    }],
};
