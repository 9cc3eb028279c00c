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
    /// An error of the GPU's, a crash, or a kill from outside the job. None comes of waiting.
    Own,
    Hang,
    /// Either can follow from a peer's end, and so can an abort, as NCCL's timeout does.
    FailedOrDied,
}

/// Each process's part, in order.
pub fn parts(processes: &[Process]) -> Vec<Part> {
    // Beside ranks, a process that has none is a helper or a check.
    let has_ranks = processes.iter().any(|process| process.report.rank.is_some());
    let is_member = |process: &Process| process.report.rank.is_some() == has_ranks;
    // A launcher that has asked some ranks to stop did not begin by killing another.
    let launcher_asks = processes.iter().any(|p| p.way().is_some_and(Way::was_asked_to_stop));
    let troubles: Vec<_> =
        processes.iter().map(|p| trouble(p, launcher_asks).filter(|_| is_member(p))).collect();

    let has_failed = processes.iter().any(|process| process.fate < Fate::Running);
    let Some(first) = first_in_trouble(processes, &troubles).filter(|_| has_failed) else {
        return vec![Part::Uninvolved; processes.len()];
    };
    let began = time_of_start(&processes[first[0]]);
    let trouble_time = first.iter().filter_map(|&index| Some(troubles[index]?.latest)).min();
    // Any other is of an earlier or a later attempt.
    let was_there = |process: &Process| {
        let is_over = matches!(process.fate, Fate::Finished | Fate::Exited);
        is_member(process)
            && time_of_start(process) <= trouble_time
            && !(is_over && process.updated < began)
    };

    // Ranks that hang or time out in a GPU call may only be waiting for a few that are elsewhere.
    let (waiting, elsewhere): (Vec<_>, Vec<_>) = (0..processes.len())
        .filter(|&index| was_there(&processes[index]))
        .partition(|&index| processes[index].was_waiting());
    let gave_up_waiting = first.iter().all(|&index| {
        let process = &processes[index];
        (process.fate == Fate::Hung || process.way() == Some(Way::ABORT) && process.was_waiting())
            && troubles[index].is_some_and(|trouble| trouble.kind != Kind::Own)
    });
    let is_awaited = gave_up_waiting && (1..waiting.len()).contains(&elsewhere.len());
    let (causes, their_part) =
        if is_awaited { (elsewhere, Part::Awaited) } else { (first, Part::First) };

    let part = |(index, process): (usize, &Process)| match (process.fate, troubles[index]) {
        _ if causes.binary_search(&index).is_ok() => their_part,
        _ if !was_there(process) => Part::Uninvolved,
        (_, Some(Trouble { kind: Kind::Own, .. })) => Part::Later,
        (Fate::Hung | Fate::Stopped, _) => Part::Waited,
        (Fate::Failed | Fate::Died, _) if process.was_waiting() => Part::Waited,
        (Fate::Failed | Fate::Died, _) => Part::Later,
        _ => Part::Uninvolved,
    };
    processes.iter().enumerate().map(part).collect()
}

/// Of those whose trouble may have been the earliest, the smallest group that is alike.
fn first_in_trouble(processes: &[Process], troubles: &[Option<Trouble>]) -> Option<Vec<usize>> {
    let all = || troubles.iter().enumerate().filter_map(|(index, one)| Some((index, (*one)?)));
    let deadline = all().map(|(_, trouble)| trouble.latest).min()?;
    let is_early = |trouble: &Trouble| trouble.earliest <= deadline;
    let kind = all().map(|(_, trouble)| trouble).filter(is_early).map(|one| one.kind).min()?;

    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (index, trouble) in all().filter(|(_, trouble)| trouble.kind == kind) {
        let process = &processes[index];
        // Which rank began to wait first is chance, and how it then ended is the launcher's doing.
        let hang = process.hang().filter(|_| kind == Kind::Hang);
        let place = hang.map(|hang| (&hang.site.function, hang.site.own_frame()));
        let end = hang.is_none().then(|| (process.way(), process.out_of_memory().is_some()));
        let is_of_this_attempt = time_of_start(process) <= Some(deadline);
        if is_early(&trouble) || hang.is_some() && is_of_this_attempt {
            alike.entry((place, end)).or_default().push(index);
        }
    }
    let latest = |group: &[usize]| group.iter().filter_map(|&at| Some(troubles[at]?.latest)).min();
    alike.into_values().min_by_key(|group| (group.len(), latest(group)))
}

fn time_of_start(process: &Process) -> Option<SystemTime> {
    time(process.report.started.as_ref()?)
}

fn trouble(process: &Process, launcher_asks: bool) -> Option<Trouble> {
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
        (Fate::Failed, Some(way @ Way::Signal(_))) => {
            let may_follow = way == Way::ABORT || way == Way::KILLED && !launcher_asks;
            // Its parent may have given the time, and have been slow to look.
            let span = ended.duration_since(updated).unwrap_or_default().min(REFRESH);
            at(if may_follow { Kind::FailedOrDied } else { Kind::Own }, updated, span)
        }
        (Fate::Failed, _) => at(Kind::FailedOrDied, ended.checked_sub(TIME_TO_EXIT)?, TIME_TO_EXIT),
        (Fate::Died, _) => at(Kind::FailedOrDied, updated, REFRESH),
        _ => None,
    }
}
