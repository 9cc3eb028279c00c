//! Types from the real headers. `scripts/generate-types` writes these files; do not edit them.

#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]

pub mod cuda;
pub mod cuda_driver;
pub mod glibc;
pub mod hip;
pub mod nvml;
