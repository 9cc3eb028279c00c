//! One NVIDIA GPU.

use crate::PciAddress;
use crate::devices::{Architecture, Hidden, Specs};

/// A GPU as the driver reports it, before any variable has hidden it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpu {
    /// Where it sits, if more is known of it than its device file.
    pub pci: PciAddress,
    /// The N of `/dev/nvidiaN`. WSL has no such files.
    pub minor: Option<u32>,
    /// `GPU-` and 32 digits in groups. The driver withholds it from `/proc` at times.
    pub uuid: Option<String>,
    /// Only NVML tells.
    pub architecture: Option<Architecture>,
    /// Its memory, too, only NVML tells.
    pub specs: Specs,
    /// Whether it is split into MIG instances.
    pub mig: bool,
    /// Why this process cannot use it.
    pub barred: Option<Hidden>,
}

impl Gpu {
    /// Its compute capability without the point, if NVML has told.
    pub fn capability(&self) -> Option<u32> {
        if let Some(Architecture::Sm(capability)) = self.architecture {
            Some(capability)
        } else {
            None
        }
    }
}
