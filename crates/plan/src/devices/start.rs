//! All that happens to the device variables when a process starts: repairs first, then selection.

use super::request::{self, Request};
use super::{Detail, Edit, Machine, Selection, Variables};
use crate::rules::{Finding, Remedy};
use crate::settings::Settings;
use crate::{Fix, Version};

/// The plan for one process. In a dry run it is the same, and only not carried out.
#[derive(Debug)]
pub struct Start {
    /// What is wrong with the variables as they came, also where the fix is turned off.
    pub findings: Vec<(Fix, Finding)>,
    /// What the device settings come to, unless they ask for nothing new.
    pub selection: Option<Selection>,
    /// Tells child processes that the selection has been made.
    pub note: Option<Edit>,
    /// The variables after all of that.
    pub variables: Variables,
}

impl Start {
    /// How much of the machine the plan needs. `None` if there is nothing to do on any machine.
    pub fn needs(settings: &Settings, variables: &Variables) -> Option<Detail> {
        let detail = |&fix: &Fix| match fix.rule().remedy {
            Remedy::RepairVariables { suspects, needs, .. } => {
                (settings.allows(fix) && suspects(variables)).then_some(needs)
            }
            _ => None,
        };
        let for_repairs = Fix::ALL.iter().filter_map(detail).max();
        Request::pending(settings, variables)
            .map(|request| request.detail(variables))
            .or(for_repairs)
    }

    /// The plan. `machine` is an error that names a file if it could not be read.
    pub fn new(
        settings: &Settings,
        machine: Result<&Machine, &str>,
        hip: Version,
        variables: &Variables,
    ) -> Self {
        let mut variables = variables.clone();
        let mut findings = Vec::new();
        if let Ok(machine) = machine {
            for &fix in Fix::ALL {
                let Remedy::RepairVariables { examine, .. } = fix.rule().remedy else { continue };
                for finding in examine(machine, hip, &variables) {
                    if finding.is_repair && settings.allows(fix) {
                        variables = variables.after(&finding.edits);
                    }
                    findings.push((fix, finding));
                }
            }
        }
        let request = Request::pending(settings, &variables);
        let selection = request.map(|request| Selection::new(&request, machine, hip, &variables));
        let note = selection.as_ref().map(|_| request::note(settings, hip));
        if let Some(selection) = &selection {
            variables = variables.after(&selection.edits).after(note.as_slice());
        }
        Self { findings, selection, note, variables }
    }
}
