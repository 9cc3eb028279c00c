//! Each API's status for a machine that has no driver.

use crate::Api;
use crate::constants::{
    CUDA_ERROR_NO_DEVICE, cudaErrorInsufficientDriver, hipErrorNoDevice, miopenStatusNotInitialized,
};
use crate::types::Status;

impl Api {
    /// What the vendor's library returns on a machine with no driver.
    pub const fn no_driver(self) -> Status {
        match self {
            Self::CudaRuntime => cudaErrorInsufficientDriver,
            Self::CudaDriver => CUDA_ERROR_NO_DEVICE,
            Self::Hip => hipErrorNoDevice,
            Self::Miopen => miopenStatusNotInitialized,
        }
    }
}
