//! What gpushim does for given settings, GPUs and runtime.
//!
//! Everything here is a pure function of plain data, so the library, its dry run and the command
//! cannot disagree.

#![forbid(unsafe_code)]

pub mod amd;
pub mod bundle;
mod cuda_version;
mod decision;
pub mod devices;
pub mod hang;
mod identity;
pub mod maps;
pub mod nvidia;
mod pci;
pub mod report;
pub mod rules;
pub mod settings;
pub mod triage;
pub mod troubles;
mod version;
mod words;

pub use decision::FixState;
pub use identity::{Identity, printable};
pub use pci::PciAddress;
pub use rules::Fix;
pub use version::{Release, Version, version_in_name};
pub use words::join;
