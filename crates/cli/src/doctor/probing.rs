//! Chooses the runtimes to probe, and judges the results.

use std::time::Duration;

use gpushim_abi::Api;
use gpushim_plan::Fix;
use gpushim_plan::amd::{Isa, distinct, isa_of};
use gpushim_plan::devices::Vendor;

use super::inventory::{Inventory, Runtime};
use super::report::{Probe, Problem, Report};
use crate::library;
use crate::probe::{self, Subject};
use crate::survey::Survey;

pub fn probe(survey: &Survey, inventory: &Inventory, limit: Duration, report: &mut Report) {
    // Every CUDA runtime works through the one driver that the loader finds.
    let runtimes = survey.vendors().flat_map(|vendor| match vendor {
        Vendor::Amd => inventory.runtimes_of(Api::Hip).take(usize::MAX),
        Vendor::Nvidia => inventory.runtimes_of(Api::CudaDriver).take(1),
    });
    let runtimes: Vec<_> = runtimes.collect();
    if runtimes.is_empty() {
        report.notes.push("There is no GPU with a runtime to probe".to_owned());
    }
    for runtime in runtimes {
        match both_ways(runtime, survey, limit) {
            Ok(probe) => {
                let (path, trial) = (&probe.path, &probe.with_gpushim);
                let cause =
                    format!("even with gpushim, the probe of {path} says: {}", trial.verdict);
                report.problems.extend((!trial.ok).then(|| Problem::new("probe", cause)));
                report.probes.push(probe);
            }
            Err(why) => {
                report.problems.push(Problem::new("probe", format!("the probe cannot run: {why}")))
            }
        }
    }
}

fn both_ways(runtime: &Runtime, survey: &Survey, limit: Duration) -> Result<Probe, String> {
    let library = library::find()?;
    let subject =
        Subject { api: runtime.release.api, path: &runtime.path, code: code(runtime, survey) };
    Ok(Probe {
        path: runtime.path.display().to_string(),
        without_gpushim: probe::run(&subject, None, limit)?,
        with_gpushim: probe::run(&subject, Some(&library), limit)?,
    })
}

/// The probe's fat binary names architectures but holds no code. It is given only to the releases
/// that need one to show their fault, which are known not to read the code.
fn code(runtime: &Runtime, survey: &Survey) -> Vec<Isa> {
    let shows_fault = Fix::HipMixedArch.is_faulty(runtime.release);
    let Some(hip) = runtime.release.version.filter(|_| shows_fault) else { return Vec::new() };
    let environments = [survey.variables.clone(), survey.plan(hip).variables];
    let isas = environments.iter().flat_map(|variables| {
        survey.machine.amd.iter().filter_map(move |gpu| isa_of(gpu, hip, &variables.lookup()))
    });
    distinct(isas)
}
