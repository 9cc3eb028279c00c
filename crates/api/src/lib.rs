//! `libgpushim_api.so`: the source of `libgpushim.so` without `entry/`, and without the fixes and
//! the report, which only that reaches.

include!("modules.rs");

#[cfg(target_os = "linux")]
#[path = "../../../src/unwinder.rs"]
mod unwinder;
