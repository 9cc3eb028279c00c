//! Which processes of a job failed first, and which only waited for them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use gpushim_plan::ending::Way;
use gpushim_plan::report::REFRESH;
use serde::Serialize;

use super::process::{Fate, Process, time};

/// How long before its exit a program may have met its error. Python takes about that to shut down,
/// and closes its connections meanwhile, so its peers can be quicker.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    /// Its trouble came first.
    First,
    /// It was not where the others hung, waiting.
    Awaited,
    /// It had a trouble of its own, after the first.
    Later,
    /// It hung, or was stopped, after the first trouble.
    Waited,
    Uninvolved,
}

/// A process's first trouble, which came at some time from `earliest` to `latest`.
#[derive(Clone, Copy)]
struct Trouble {
    kind: Kind,
    earliest: SystemTime,
    latest: SystemTime,
}

/// Of troubles whose times overlap, the kind that is listed first is the likelier cause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// An error of the GPU's, or a signal that no launcher begins with. Neither comes of waiting.
    Own,
    Hang,
    /// Either can follow from a peer's end.
    FailedOrDied,
}

/// Each process's part, in order.
pub fn parts(processes: &[Process]) -> Vec<Part> {
    let troubles: Vec<_> = processes.iter().map(trouble).collect();
    let is_sound = |process: &Process| process.fate >= Fate::Running;
    let deadline = troubles.iter().flatten().map(|trouble| trouble.latest).min();
    let Some(deadline) = deadline.filter(|_| !processes.iter().all(is_sound)) else {
        return vec![Part::Uninvolved; processes.len()];
    };
    let early = |index: usize| troubles[index].filter(|trouble| trouble.earliest <= deadline);
    let kind = (0..processes.len()).filter_map(early).map(|trouble| trouble.kind).min();
    // One that started later is a new attempt's.
    let was_there = |index: usize| {
        processes[index].report.started.as_deref().and_then(time).is_none_or(|at| at <= deadline)
    };

    // A rank that hangs may only be waiting for one that does not. Either way, the cause is the odd
    // one out.
    let is_suspect = |&index: &usize| match kind {
        Some(Kind::Hang) => was_there(index),
        _ => early(index).is_some_and(|trouble| Some(trouble.kind) == kind),
    };
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for index in (0..processes.len()).filter(is_suspect) {
        alike.entry(likeness(&processes[index], kind)).or_default().push(index);
    }
    let rarity = |group: &Vec<usize>| {
        let earliest = group.iter().filter_map(|&index| early(index)).map(|one| one.earliest).min();
        (
            group.len(),
            kind == Some(Kind::Hang) && processes[group[0]].fate != Fate::Hung,
            earliest.is_none(),
            earliest,
        )
    };
    let odd = alike.into_values().min_by_key(rarity).unwrap_or_default();

    let part = |(index, process): (usize, &Process)| match (process.fate, troubles[index]) {
        (fate, _) if odd.binary_search(&index).is_ok() => match kind {
            Some(Kind::Hang) if fate != Fate::Hung => Part::Awaited,
            _ => Part::First,
        },
        _ if !was_there(index) => Part::Uninvolved,
        (_, Some(Trouble { kind: Kind::Own, .. })) | (Fate::Failed | Fate::Died, _) => Part::Later,
        (Fate::Hung | Fate::Stopped, _) => Part::Waited,
        _ => Part::Uninvolved,
    };
    processes.iter().enumerate().map(part).collect()
}

/// What processes must share to be suspected together.
fn likeness(process: &Process, kind: Option<Kind>) -> impl Ord {
    let hang = process.hang().filter(|_| process.fate == Fate::Hung);
    let place = hang.map(|hang| (&hang.site.function, hang.site.own_frame()));
    let end = (process.fate, process.way(), process.out_of_memory().is_some());
    // How a rank ended after a hang is the launcher's doing.
    if kind == Some(Kind::Hang) { (place, None) } else { (None, Some(end)) }
}

fn trouble(process: &Process) -> Option<Trouble> {
    let at = |kind, earliest, span| Some(Trouble { kind, earliest, latest: earliest + span });
    let errors = [
        process.out_of_memory().map(|failure| &failure.time),
        process.report.sticky_error.as_ref().map(|error| &error.time),
    ];
    if let Some(first) = errors.into_iter().flatten().filter_map(|text| time(text)).min() {
        return at(Kind::Own, first, Duration::ZERO);
    }
    let (updated, ended) = (process.updated?, process.report.ending.as_ref());
    let ended = ended.and_then(|ending| time(&ending.time)).unwrap_or(updated);
    match (process.fate, process.way()) {
        // When it was reported. Its peers may have begun to wait long before a rank fails.
        (Fate::Hung, _) => {
            let reported = process.hang().and_then(|hang| time(hang.time.as_ref()?));
            at(Kind::Hang, reported.unwrap_or(updated), REFRESH)
        }
        // Its parent gave the time, and may have been slow to look.
        (Fate::Failed, Some(Way::Signal(_))) => {
            at(Kind::Own, updated, ended.duration_since(updated).unwrap_or_default().min(REFRESH))
        }
        (Fate::Failed, _) => at(Kind::FailedOrDied, ended.checked_sub(TIME_TO_EXIT)?, TIME_TO_EXIT),
        (Fate::Died, _) => at(Kind::FailedOrDied, updated, REFRESH),
        _ => None,
    }
}
