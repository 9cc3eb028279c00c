//! The error that ends the command.

use std::ffi::c_int;
use std::fmt::Display;

use gpushim_plan::printable;

/// Why the command gives up.
pub struct Failure {
    pub status: c_int,
    pub message: String,
}

impl Failure {
    pub fn new(status: c_int, message: impl Display) -> Self {
        Self { status, message: printable(&message.to_string()) }
    }

    /// A mistake in the arguments, which takes several lines to explain.
    pub fn of_usage(status: c_int, error: &clap::Error) -> Self {
        let message = error.to_string();
        let lines = message.trim_start_matches("error: ").trim().split('\n').map(printable);
        Self { status, message: lines.collect::<Vec<_>>().join("\n") }
    }
}
