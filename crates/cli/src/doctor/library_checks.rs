//! Runtimes that are missing, or are there twice.

use gpushim_abi::Api;
use gpushim_plan::devices::Vendor;

use super::inventory::{Inventory, Place};
use super::report::{Problem, Report};
use crate::survey::Survey;

pub fn check(survey: &Survey, inventory: &Inventory, report: &mut Report) {
    duplicates(inventory, report);
    if survey.machine.has(Vendor::Amd) && inventory.runtimes_of(Api::Hip).next().is_none() {
        report
            .notes
            .push("No HIP runtime was found; if a wheel brings it, give --python".to_owned());
    }
}

/// Only one copy of ROCr in a process can open the driver. Copies of CUDA's runtime can coexist.
fn duplicates(inventory: &Inventory, report: &mut Report) {
    let copies: Vec<_> = inventory.runtimes_of(Api::Hip).collect();
    let paths: Vec<_> = copies.iter().map(|copy| copy.path.display().to_string()).collect();
    let text = format!(
        "HIP is here {} times ({}); in a process that loads two, the second finds no GPU",
        paths.len(),
        paths.join(", "),
    );
    if copies.iter().filter(|copy| copy.place == Place::Wheel).count() > 1 {
        report
            .problems
            .push(Problem::new("hip-twice", text + ". Give each wheel an environment of its own"));
    } else if copies.len() > 1 {
        report.notes.push(text);
    }
}
