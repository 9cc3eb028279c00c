//! Which processors each release knows. ROCr and HIP keep separate lists, and they differ.

use super::Processor;
use crate::Version;

/// Whether this release's lists are recorded here. Any other is taken to know every processor.
pub(super) fn is_modelled(release: Version) -> bool {
    release <= Version::new(6, 4) || release == Version::new(7, 2)
}

/// The release to plan for while none is loaded: one that knows every processor.
pub const ASSUMED_HIP: Version = Version::new(7, 0);

impl Processor {
    /// Whether any modelled release of ROCr knows it.
    pub fn is_known(self) -> bool {
        rocr_knows(self, Version::new(6, 3)) || rocr_knows(self, Version::new(7, 2))
    }
}

/// Whether ROCr makes an agent of such a GPU, which gives it a number in HIP's mask.
pub(super) fn rocr_knows(processor: Processor, release: Version) -> bool {
    match (processor.major, processor.minor, processor.stepping) {
        (7, 0, 0..=2)
        | (8, 0, 1..=3 | 5)
        | (8, 1, 0)
        | (9, 0, 0 | 2 | 4 | 6 | 8..=10 | 12)
        | (9, 4, 2)
        | (10, 1, 0..=3)
        | (10, 3, 0..=6)
        | (11, 0, 0..=3) => true,
        (11, 5, 0 | 1) => release >= Version::new(6, 1),
        (12, 0, 0 | 1) => release >= Version::new(6, 2),
        (11, 5, 2) => release >= Version::new(6, 3),
        (9, 5, 0) | (11, 5, 3) => release >= Version::new(6, 4),
        (9, 4, 0 | 1) if release < Version::new(6, 4) => true,
        _ => !is_modelled(release),
    }
}

/// Whether HIP makes a device of such an agent.
pub(super) fn hip_accepts(processor: Processor, release: Version) -> bool {
    match (processor.major, processor.minor, processor.stepping) {
        (7, _, _) => release < Version::new(6, 3),
        (9, 0, 9) => false,
        (9, 5, 0) => release >= Version::new(7, 0),
        (11, 5, 2) => release >= Version::new(6, 4),
        _ => true,
    }
}
