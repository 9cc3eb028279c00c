//! What became of one process, from its report.

use std::time::SystemTime;

use gpushim_machine::process_mark;
use gpushim_plan::ending::Way;
use gpushim_plan::hang::Hang;
use gpushim_plan::out_of_memory::OutOfMemory;
use gpushim_plan::report::{ProcessState, Report, STALE};
use serde::Serialize;

pub struct Process {
    pub report: Report,
    pub fate: Fate,
    pub updated: Option<SystemTime>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Hung,
    /// With a status other than 0, or by a signal.
    Failed,
    /// It is gone, or has stopped reporting, and nothing says why.
    Died,
    /// By a signal that asks a process to stop.
    Stopped,
    Running,
    /// With a status that its report does not have.
    Exited,
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Member<'a> {
    pub rank: Option<u32>,
    pub host: &'a str,
    pub pid: u32,
}

impl Process {
    /// `modified` is the file's time.
    pub fn new(report: Report, modified: Option<SystemTime>) -> Self {
        let updated = time(&report.updated);
        let has_hang = report.hangs.iter().any(|hang| !hang.returned);
        let fate = match (report.ending.as_ref().map(|ending| ending.way), report.state) {
            // A thread may have been left waiting by a program that did all its work.
            (Some(Way::SUCCESS), _) => Fate::Finished,
            (_, state) if has_hang || state == ProcessState::Hung => Fate::Hung,
            (Some(way), _) if way.was_asked_to_stop() => Fate::Stopped,
            (Some(_), _) => Fate::Failed,
            (None, ProcessState::Exited) => Fate::Exited,
            (None, _) if is_alive(&report, updated, modified) => Fate::Running,
            (None, _) => Fate::Died,
        };
        Self { report, fate, updated }
    }

    pub fn member(&self) -> Member<'_> {
        Member { rank: self.report.rank, host: &self.report.host, pid: self.report.pid }
    }

    pub fn way(&self) -> Option<Way> {
        self.report.ending.as_ref().map(|ending| ending.way)
    }

    /// The first that has not ended. A call that blocks says more than a loop of polls.
    pub fn hang(&self) -> Option<&Hang> {
        self.report.hangs.iter().filter(|hang| !hang.returned).min_by_key(|hang| hang.polling)
    }

    /// A failure that it did not get over.
    pub fn out_of_memory(&self) -> Option<&OutOfMemory> {
        let failure = self.report.out_of_memory.as_ref();
        failure.filter(|failure| !failure.recovered && self.fate != Fate::Finished)
    }
}

/// The writer's clock gave one time and the file system's the other. Either may differ from ours,
/// so one that is recent is enough.
fn is_alive(report: &Report, updated: Option<SystemTime>, modified: Option<SystemTime>) -> bool {
    let is_recent = |time: SystemTime| !time.elapsed().is_ok_and(|age| age > STALE);
    let known = report.process.as_ref().and_then(|mark| process_mark::is_alive(report.pid, mark));
    known.unwrap_or_else(|| [updated, modified].into_iter().flatten().any(is_recent))
}

pub fn time(text: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339(text).ok()
}
