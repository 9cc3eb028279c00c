//! The JSON report of one process. `docs/report.md` describes each field.
//!
//! Schema 1 only ever gains fields, and a reader ignores those that it does not know.

#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::FixState;
use crate::ending::Ending;
use crate::hang::Hang;
use crate::out_of_memory::OutOfMemory;
use crate::sticky_error::StickyError;

pub const SCHEMA: u32 = 1;

/// How often a running process writes its report.
pub const REFRESH: Duration = Duration::from_secs(2);
/// A report that is this old is no longer refreshed. It leaves room for a slow file server.
pub const STALE: Duration = Duration::from_secs(30);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub gpushim: String,
    pub pid: u32,
    pub host: String,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub command: Vec<String>,
    pub state: ProcessState,
    pub updated: String,
    pub runtimes: Vec<RuntimeEntry>,
    pub fixes: Vec<FixEntry>,
    pub calls: BTreeMap<String, u64>,
    #[serde(default)]
    pub memory: Vec<MemoryEntry>,
    pub in_flight: Vec<CallEntry>,
    pub last_call: Option<CallEntry>,
    pub hangs: Vec<Hang>,
    #[serde(default)]
    pub started: Option<String>,
    #[serde(default)]
    pub process: Option<ProcessMark>,
    #[serde(default)]
    pub ending: Option<Ending>,
    #[serde(default)]
    pub out_of_memory: Option<OutOfMemory>,
    #[serde(default)]
    pub sticky_error: Option<StickyError>,
}

/// Tells a process from any other that has had its pid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessMark {
    pub pid_space: String,
    pub start_tick: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProcessState {
    #[default]
    Running,
    Exited,
    Hung,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeEntry {
    pub api: String,
    pub path: String,
    pub version: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FixEntry {
    pub name: String,
    pub state: FixState,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryEntry {
    pub platform: String,
    pub device: i32,
    pub allocations: u64,
    pub frees: u64,
    pub failures: u64,
    pub live_bytes: u64,
    pub peak_bytes: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct CallEntry {
    pub function: String,
}
