//! What the doctor has found. `docs/doctor.md` describes its JSON.

use std::fmt::Display;

use gpushim_plan::Fix;
use gpushim_plan::settings::{Mode, Settings};
use serde::Serialize;

use super::inventory;
use super::python::Python;
use crate::devices::Table;
use crate::probe::Trial;

#[derive(Default, Serialize)]
pub struct Report {
    /// Absent if the machine cannot be read.
    pub devices: Option<Table>,
    pub python: Option<Python>,
    pub runtimes: Vec<Runtime>,
    pub fixes_for_any_runtime: Vec<&'static str>,
    pub probes: Vec<Probe>,
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Runtime {
    pub api: &'static str,
    pub version: Option<String>,
    pub path: String,
    /// Those whose match includes this release.
    pub fixes: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct Probe {
    pub path: String,
    pub without_gpushim: Trial,
    pub with_gpushim: Trial,
}

#[derive(PartialEq, Serialize)]
pub struct Problem {
    /// The stable name of what found it.
    pub rule: &'static str,
    pub cause: String,
    /// The fix that handles it, for a program that runs under gpushim.
    pub fixed_by: Option<&'static str>,
    /// A line for the shell that cures it.
    pub paste: Option<String>,
}

impl Report {
    /// Several checks can come to the same finding.
    pub fn add(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

impl Runtime {
    pub fn new(found: &inventory::Runtime, settings: &Settings) -> Self {
        let fixes = Fix::ALL.iter().filter(|&&fix| settings.may_want(fix, found.release));
        Self {
            api: found.release.api.name(),
            version: found.version.clone(),
            path: found.path.display().to_string(),
            fixes: fixes.map(|fix| fix.name()).collect(),
        }
    }
}

impl Problem {
    pub fn new(rule: &'static str, cause: impl Display) -> Self {
        Self { rule, cause: cause.to_string(), fixed_by: None, paste: None }
    }

    /// Credits `fix`, if the settings let it act.
    pub fn fixed_by(self, fix: Option<Fix>, settings: &Settings) -> Self {
        let acts = |&fix: &Fix| settings.mode == Mode::On && settings.allows(fix);
        Self { fixed_by: fix.filter(acts).map(Fix::name), ..self }
    }

    pub fn paste(self, line: impl Into<String>) -> Self {
        Self { paste: Some(line.into()).filter(|line| !line.is_empty()), ..self }
    }
}
