//! How much of the kernel's files we are willing to read.

use gpushim_plan::devices::MAX_GPUS;

/// The largest file that is read: one page, which is also all that the runtime reads.
pub const MAX_FILE_BYTES: usize = 4096;

/// The most entries of a folder that are read. In AMD's topology the CPUs count too.
pub const MAX_NODES: usize = MAX_GPUS;
