//! All that is said of a job.

use std::collections::{BTreeMap, BTreeSet};

use gpushim_plan::FixState;
use serde::Serialize;

use super::process::{Member, Process};
use super::situation::Situation;
use super::story::{self, Chapter};

#[derive(Serialize)]
pub struct Summary<'a> {
    pub processes: usize,
    pub story: Vec<Chapter<'a>>,
    /// The processes that are doing the same, the smallest group first.
    pub groups: Vec<Group<'a>>,
    /// The first and last rank of each gap.
    pub missing_ranks: Vec<[u32; 2]>,
    pub fixes: Vec<FixUse<'a>>,
    pub skipped: Vec<Skipped>,
}

#[derive(Serialize)]
pub struct Group<'a> {
    #[serde(flatten)]
    pub situation: Situation<'a>,
    pub members: Vec<Member<'a>>,
}

#[derive(Serialize)]
pub struct FixUse<'a> {
    pub name: &'a str,
    pub state: FixState,
    pub members: Vec<Member<'a>>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    pub reason: String,
}

impl<'a> Summary<'a> {
    /// `processes` are in the order of their members.
    pub fn of(processes: &'a [Process], skipped: Vec<Skipped>) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let mut fixes = BTreeMap::<_, Vec<_>>::new();
        for process in processes {
            groups.entry(Situation::of(process)).or_default().push(process.member());
            for fix in &process.report.fixes {
                if fix.state.is_wanted() || fix.state == FixState::Failed {
                    fixes.entry((fix.name.as_str(), fix.state)).or_default().push(process.member());
                }
            }
        }
        let group = |(situation, members)| Group { situation, members };
        let mut groups: Vec<_> = groups.into_iter().map(group).collect();
        groups.sort_by_key(|group| group.members.len());
        let fix_use = |((name, state), members)| FixUse { name, state, members };
        Self {
            processes: processes.len(),
            story: story::of(processes),
            groups,
            missing_ranks: missing_ranks(processes),
            fixes: fixes.into_iter().map(fix_use).collect(),
            skipped,
        }
    }
}

fn missing_ranks(processes: &[Process]) -> Vec<[u32; 2]> {
    let reports = || processes.iter().map(|process| &process.report);
    let size = reports().filter_map(|report| report.world_size).max().unwrap_or(0);
    let present: BTreeSet<_> = reports().filter_map(|report| report.rank).collect();
    let (mut gaps, mut expected) = (Vec::new(), 0);
    for &rank in present.range(..size).chain([&size]) {
        if rank > expected {
            gaps.push([expected, rank - 1]);
        }
        expected = rank.saturating_add(1);
    }
    gaps
}
