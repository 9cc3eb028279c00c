//! What a process is doing with its GPU.

use std::collections::BTreeSet;

use gpushim_plan::report::ProcessState;
use serde::Serialize;

use super::process::{Fate, Process};

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Situation<'a> {
    pub activity: Activity,
    /// The calls that are stuck or in flight. Without any, a live process's last.
    pub functions: BTreeSet<&'a str>,
    pub caller: Option<String>,
    pub python: Option<&'a str>,
    /// Calls that outlasted the limit and then returned.
    pub recovered: BTreeSet<&'a str>,
    pub runtimes: BTreeSet<String>,
}

/// The most alarming first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    Hung,
    Silent,
    Idle,
    InCall,
    Exited,
}

impl<'a> Situation<'a> {
    pub fn of(process: &'a Process) -> Self {
        let report = &process.report;
        let hangs = |returned| report.hangs.iter().filter(move |hang| hang.returned == returned);
        let names = |returned| hangs(returned).map(|hang| hang.site.function.as_str()).collect();
        let activity = match process.fate {
            _ if process.hang().is_some() => Activity::Hung,
            _ if report.state == ProcessState::Hung => Activity::Hung,
            _ if report.state == ProcessState::Exited => Activity::Exited,
            Fate::Running if report.in_flight.is_empty() => Activity::Idle,
            Fate::Running => Activity::InCall,
            _ => Activity::Silent,
        };
        let functions = match activity {
            Activity::Hung => names(false),
            Activity::Exited => BTreeSet::new(),
            _ if report.in_flight.is_empty() => {
                report.last_call.iter().map(|call| call.function.as_str()).collect()
            }
            _ => report.in_flight.iter().map(|call| call.function.as_str()).collect(),
        };
        let site = process.hang().map(|hang| &hang.site);
        let runtimes = report.runtimes.iter().map(|runtime| match &runtime.version {
            Some(version) => format!("{} {version}", runtime.api),
            None => runtime.api.clone(),
        });
        Self {
            activity,
            functions,
            caller: site.and_then(|site| Some(site.caller.as_ref()?.to_string())),
            python: site.and_then(|site| site.own_frame()),
            recovered: names(true),
            runtimes: runtimes.collect(),
        }
    }

    pub fn forget_calls(&mut self) {
        (self.activity, self.caller, self.python) = (Activity::Exited, None, None);
        self.functions.clear();
    }
}
