//! The rules that the library evaluates as HIP starts, over facts from files.

use std::env;

use gpushim_abi::Api;
use gpushim_plan::amd::Gpu;
use gpushim_plan::devices::{Edit, Variables};
use gpushim_plan::rules::{Facts, Verdict};
use gpushim_plan::{Fix, Version};

use super::inventory::Inventory;
use super::report::{Problem, Report};
use crate::survey::Survey;

/// `likeliest_hip` is the release for which the masks are planned.
pub fn check(survey: &Survey, inventory: &Inventory, likeliest_hip: Version, report: &mut Report) {
    let planned = &survey.plan(likeliest_hip).variables;
    for release in inventory.runtimes_of(Api::Hip).map(|runtime| runtime.release) {
        let Some(hip) = release.version else { continue };
        let facts = FileFacts { hip, gpus: &survey.machine.amd, planned };
        for &fix in Fix::ALL {
            let verdict = Verdict::of(fix, &survey.settings, release, &facts);
            let Some(Verdict { cause: Some(cause), overruled_by, .. }) = verdict else { continue };
            let problem = match overruled_by {
                None => Problem::new(fix.name(), cause).fixed_by(Some(fix), &survey.settings),
                Some(variable) => {
                    Problem::new(fix.name(), cause).paste(Edit::unset(variable).to_string())
                }
            };
            report.add(problem);
        }
    }
}

struct FileFacts<'a> {
    hip: Version,
    gpus: &'a [Gpu],
    /// The device variables, as the library would leave them.
    planned: &'a Variables,
}

impl Facts for FileFacts<'_> {
    fn hip(&self) -> Version {
        self.hip
    }

    fn variable(&self, name: &str) -> Option<String> {
        match Variables::include(name) {
            true => self.planned.get(name).map(str::to_owned),
            false => env::var_os(name).map(|value| value.to_string_lossy().into_owned()),
        }
    }

    fn amd_gpus(&self) -> &[Gpu] {
        self.gpus
    }
}
