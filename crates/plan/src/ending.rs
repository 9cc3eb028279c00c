//! How a process ended. `docs/report.md` describes each field.

#![allow(missing_docs)]

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    #[serde(flatten)]
    pub way: Way,
    pub time: String,
}

/// Written as one field, `status` or `signal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Way {
    Status(u8),
    Signal(u8),
}

/// The numbers that Linux and macOS share, and Linux's SIGBUS.
const SIGNALS: [(u8, &str); 11] = [
    (1, "SIGHUP"),
    (2, "SIGINT"),
    (3, "SIGQUIT"),
    (4, "SIGILL"),
    (5, "SIGTRAP"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (9, "SIGKILL"),
    (11, "SIGSEGV"),
    (15, "SIGTERM"),
];

impl Way {
    pub const SUCCESS: Self = Self::Status(0);
    pub const ABORT: Self = Self::Signal(6);
    pub const KILLED: Self = Self::Signal(9);

    /// Whether a launcher or a user asked it to stop.
    pub fn was_asked_to_stop(self) -> bool {
        matches!(self, Self::Signal(1 | 2 | 15))
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "status {status}"),
            Self::Signal(number) => match SIGNALS.iter().find(|&&(known, _)| known == number) {
                Some((_, name)) => f.write_str(name),
                None => write!(f, "signal {number}"),
            },
        }
    }
}
