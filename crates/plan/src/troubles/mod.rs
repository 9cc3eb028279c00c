//! The troubles that gpushim names and cannot cure, with the error texts that lead to each.
//! With the rules' [`About`](crate::rules::About) they make up `docs/troubleshooting.md`.
//!
//! The library must not refer to these: each pointer in its static data costs every process's start.

mod devices;
mod drivers;
mod lines;
mod packages;
mod trouble;

pub use lines::LINES;
pub use trouble::Trouble;

/// Those behind the errors of other software.
pub fn all() -> impl Iterator<Item = &'static Trouble> {
    [packages::PACKAGES, drivers::DRIVERS, devices::DEVICES].into_iter().flatten()
}
