//! What is wrong with the packages of a Python environment.

mod absent;
mod bitsandbytes;
mod builds;
mod clashes;
mod environment;
mod frameworks;
mod installer;
mod loading;
mod shell;
mod tools;
mod troubles;
mod versions;

use self::environment::Environment;
use super::inventory::Inventory;
use super::python::Python;
use super::report::Report;
use crate::survey::Survey;

pub fn check(survey: &Survey, inventory: &Inventory, python: &Python, report: &mut Report) {
    let environment = Environment::new(survey, inventory, python);
    let packages = loading::examine_all(&environment, &mut report.notes);
    clashes::check(&environment, report);
    builds::check(&environment, &packages, report);
    bitsandbytes::check(&environment, report);
    for package in &packages {
        troubles::check(&environment, package, report);
    }
    report.notes.extend(tools::missing(&environment, &packages));
}
