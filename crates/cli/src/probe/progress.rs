//! The messages from the probe's child to its parent.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    pub index: i32,
    pub pci: Option<String>,
    pub failure: Option<String>,
}

/// What the child tells us as it goes, so that a crash still shows how far it came.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    Failed(String),
    Counted(usize),
    Tried(Gpu),
}
