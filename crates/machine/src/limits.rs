//! How much of a file we are willing to read.

use gpushim_plan::devices::MAX_GPUS;

/// The largest file that is read: one page, which is also all that the runtime reads.
pub const MAX_FILE_BYTES: usize = 4096;

/// The most entries of a folder that are read. In AMD's topology the CPUs count too.
pub const MAX_NODES: usize = MAX_GPUS;

/// How much of one library is read for one question. Its code and data do not count.
pub const MAX_LIBRARY_READ_BYTES: u64 = 64 << 20;

/// The loader's cache has about 100 bytes for each library.
pub const MAX_CACHE_BYTES: usize = 8 << 20;

/// A package's list of its files. TensorFlow's has 4 MB.
pub const MAX_RECORD_BYTES: usize = 32 << 20;

/// The most shared libraries of one package.
pub const MAX_PACKAGE_LIBRARIES: usize = 4096;

/// The most AMD bundles in one file. There is one for each source file, and PyTorch has hundreds.
pub const MAX_BUNDLES: usize = 8192;

/// How much of a compressed bundle is read for its table: a block of zstd, and its headers.
pub const MAX_PACKED_BYTES: usize = 132 << 10;

/// The most files in rocBLAS's folder of kernels. It has about a hundred for each architecture.
pub const MAX_KERNEL_FILES: usize = 16_384;
