//! The job's story: the processes that came to the same end, the first cause first.

use std::collections::BTreeMap;

use gpushim_plan::ending::Way;
use gpushim_plan::out_of_memory::Cause;
use serde::Serialize;

use super::blame::{self, Part};
use super::process::{Fate, Member, Process};
use super::situation::Situation;

#[derive(Serialize)]
pub struct Chapter<'a> {
    #[serde(flatten)]
    pub plot: Plot<'a>,
    pub members: Vec<Member<'a>>,
    /// Figures differ from rank to rank, so only this one's are shown.
    #[serde(skip)]
    pub example: &'a Process,
}

/// What the processes of a chapter have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Plot<'a> {
    pub part: Part,
    pub fate: Fate,
    #[serde(flatten)]
    pub way: Option<Way>,
    pub out_of_memory: Option<Cause>,
    pub sticky_error: Option<&'a str>,
    #[serde(skip)]
    pub situation: Situation<'a>,
}

pub fn of(processes: &[Process]) -> Vec<Chapter<'_>> {
    let mut plots = BTreeMap::<_, Vec<_>>::new();
    for (process, part) in processes.iter().zip(blame::parts(processes)) {
        let mut situation = Situation::of(process);
        // Where a rank that has ended happened to be at its last refresh is chance.
        if !matches!(process.fate, Fate::Hung | Fate::Running) {
            situation.forget_calls();
        }
        let plot = Plot {
            part,
            fate: process.fate,
            way: process.way().filter(|_| process.fate != Fate::Hung),
            out_of_memory: process.out_of_memory().map(|failure| failure.cause),
            sticky_error: process.report.sticky_error.as_ref().map(|error| error.meaning.as_str()),
            situation,
        };
        plots.entry(plot).or_default().push(process);
    }
    let mut chapters: Vec<_> = plots.into_iter().map(Chapter::new).collect();
    chapters.sort_by_key(|chapter| (chapter.plot.part, chapter.members.len()));
    chapters
}

impl<'a> Chapter<'a> {
    fn new((plot, processes): (Plot<'a>, Vec<&'a Process>)) -> Self {
        let members = processes.iter().map(|process| process.member()).collect();
        Self { plot, members, example: processes[0] }
    }
}
