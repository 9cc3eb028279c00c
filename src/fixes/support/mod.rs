//! What several fixes share.

pub mod amd;
pub mod hip_environment;
pub mod hip_start;
pub mod pools;
pub mod vendor_pool;

use std::fmt::Display;

pub use crate::attempt::{Error, attempt};
use gpushim_host::loader::modules::Module;

/// Wheels add a hash to a soname, so only its start counts.
pub fn is_ctranslate2(module: &Module) -> bool {
    module.dynamic.soname().is_some_and(|name| name.to_bytes().starts_with(b"libctranslate2"))
}

/// `items` with `separator` between them.
pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
