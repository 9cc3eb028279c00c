use core::ffi::CStr;

/// One vendor library's interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// `libcudart`.
    CudaRuntime,
    /// `libcuda`.
    CudaDriver,
    /// `libamdhip64`.
    Hip,
    /// `libMIOpen`, which is a client of HIP and no runtime.
    Miopen,
}

impl Api {
    /// The name in reports and messages.
    pub const fn name(self) -> &'static str {
        match self {
            Self::CudaRuntime => "cuda-runtime",
            Self::CudaDriver => "cuda-driver",
            Self::Hip => "hip",
            Self::Miopen => "miopen",
        }
    }

    /// Whose GPUs it drives. CUDA's two libraries share their devices and pointers.
    pub const fn platform(self) -> &'static str {
        match self {
            Self::CudaRuntime | Self::CudaDriver => "cuda",
            Self::Hip | Self::Miopen => "hip",
        }
    }

    /// A function that every release defines and interposers have no reason to, so that it tells
    /// the library itself from one that stands in front of it.
    pub const fn marker(self) -> &'static CStr {
        match self {
            Self::CudaRuntime => c"cudaGetErrorName",
            Self::CudaDriver => c"cuGetErrorName",
            Self::Hip => c"hipGetErrorName",
            Self::Miopen => c"miopenGetErrorString",
        }
    }
}
