//! The errors that every cause of "no GPU" comes to.

pub const CUDA: &str = "no CUDA-capable device is detected";
pub const HIP: &str = "no ROCm-capable device is detected";
pub const TORCH_CUDA: &str = "No CUDA GPUs are available";
pub const TORCH_HIP: &str = "No HIP GPUs are available";
pub const ANY: &[&str] = &[TORCH_HIP, HIP, TORCH_CUDA, CUDA];
pub const AMD: &[&str] = &[TORCH_HIP, HIP];
