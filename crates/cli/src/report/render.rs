//! A summary as text.

use std::collections::BTreeSet;

use gpushim_plan::ending::Way;
use gpushim_plan::{FixState, printable};

use super::blame::Part;
use super::process::{Fate, Member};
use super::situation::Activity;
use super::story::{Chapter, Plot};
use super::summary::Summary;

/// More processes than this are named by rank alone, or counted.
const NAMED_IN_FULL: usize = 3;

pub fn text(summary: &Summary) -> String {
    let Summary { processes, story, missing_ranks, fixes, skipped, .. } = summary;
    let mut lines = vec![headline(*processes, story, !missing_ranks.is_empty())];
    let situations = || story.iter().map(|chapter| &chapter.plot.situation);
    let others_wait = situations().any(|s| matches!(s.activity, Activity::Hung | Activity::InCall));
    let runtimes_differ = situations().any(|s| s.runtimes != story[0].plot.situation.runtimes);
    for chapter @ Chapter { plot, members, .. } in story {
        let lead = match plot.part {
            Part::Later => "later, ",
            Part::Waited => "only waited, and ",
            _ => "",
        };
        lines.push(format!("{}: {lead}{}", who(members), what_happened(plot, others_wait)));
        lines.extend(details(chapter).map(|line| format!("    {line}")));
        if runtimes_differ {
            lines.push(format!("    on {}", list(&plot.situation.runtimes)));
        }
    }
    if !missing_ranks.is_empty() {
        lines.push(format!("{}: missing, with no report", ranks(missing_ranks)));
    }
    for fix in fixes {
        let outcome = match fix.state {
            FixState::Failed => "failed",
            FixState::WouldApply => "would apply",
            _ => "applied",
        };
        lines.push(format!("{} {outcome} in {}", fix.name, who(&fix.members)));
    }
    lines.extend(skipped.iter().map(|file| format!("skipped {}: {}", file.file, file.reason)));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn headline(processes: usize, story: &[Chapter], any_is_missing: bool) -> String {
    let is_cause = |chapter: &&Chapter| chapter.plot.part <= Part::Awaited;
    let mut first: Vec<_> =
        story.iter().filter(is_cause).flat_map(|c| &c.members).copied().collect();
    first.sort();
    let all = count(processes);
    let verb = match story.first().map(|chapter| (chapter.plot.part, chapter.plot.fate)) {
        _ if first.is_empty() || processes == 1 => return all,
        _ if first.len() == processes && any_is_missing => {
            return format!("{all} failed alike, perhaps for want of those that are missing");
        }
        _ if first.len() == processes => {
            return format!("{all} failed alike, and none clearly first");
        }
        Some((Part::Awaited, _)) => "kept the others waiting",
        _ => "failed first",
    };
    format!("{all}; {} {verb}", who(&first))
}

fn what_happened(plot: &Plot, others_wait: bool) -> String {
    let Plot { fate, way, situation, .. } = plot;
    let functions = list(&situation.functions);
    let last = if functions.is_empty() { "none" } else { &functions };
    let end = match (fate, way) {
        (Fate::Hung, _) => format!("hung in {functions}"),
        (Fate::Finished, _) => "finished".to_owned(),
        (Fate::Stopped, Some(way)) => format!("stopped by {way}"),
        (_, Some(way @ Way::Status(_))) => format!("failed with {way}"),
        (_, Some(Way::KILLED)) => "killed by SIGKILL".to_owned(),
        (_, Some(way)) => format!("crashed with {way}"),
        (Fate::Exited, None) => "exited".to_owned(),
        (Fate::Running, None) => match situation.activity {
            Activity::InCall => format!("running, in {functions}"),
            Activity::Hung => format!("running, and polling {functions} with no GPU work"),
            _ if others_wait => {
                format!("running, in no GPU call while others wait; last call: {last}")
            }
            _ => format!("running, in no GPU call; last call: {last}"),
        },
        (_, None) => "died with no word".to_owned(),
    };
    let memory = plot.out_of_memory.map(|_| "ran out of GPU memory".to_owned());
    let error = plot.sticky_error.map(|meaning| format!("met {meaning}"));
    let steps: Vec<_> = [memory, error, Some(end)].into_iter().flatten().collect();
    steps.join(", then ")
}

fn details(Chapter { plot, members, example }: &Chapter) -> impl Iterator<Item = String> {
    let Plot { situation, part, .. } = plot;
    let mut lines = Vec::new();
    lines.extend(example.out_of_memory().into_iter().flat_map(|failure| failure.lines()));
    lines.extend(example.report.sticky_error.iter().flat_map(|error| error.lines()));
    if members.len() > 1 && !lines.is_empty() {
        lines.insert(0, format!("for example, in {}:", who(&members[..1])));
    }
    lines.extend(situation.caller.iter().map(|caller| format!("called by {caller}")));
    lines.extend(situation.python.iter().map(|frame| format!("Python: {frame}")));
    if *part == Part::First {
        let advice = example.hang().into_iter().flat_map(|hang| &hang.advice);
        lines.extend(advice.map(|advice| format!("to try: {advice}")));
    }
    if *part <= Part::Awaited && matches!(plot.fate, Fate::Died | Fate::Failed | Fate::Stopped) {
        let last = example.report.last_call.as_ref().filter(|_| members.len() == 1);
        lines.extend(last.map(|call| format!("last GPU call reported: {}", call.function)));
        if plot.fate == Fate::Died || plot.way == Some(Way::KILLED) {
            lines.push(
                "the kernel kills a process when the host runs out of memory: see `dmesg`"
                    .to_owned(),
            );
        }
    }
    if !situation.recovered.is_empty() {
        lines.push(format!("hung earlier in {}, which returned", list(&situation.recovered)));
    }
    lines.into_iter()
}

fn count(processes: usize) -> String {
    format!("{processes} process{}", if processes == 1 { "" } else { "es" })
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn who(members: &[Member]) -> String {
    if members.len() <= NAMED_IN_FULL {
        return list(members.iter().map(|Member { rank, host, pid }| match rank {
            Some(rank) => format!("rank {rank} ({host}, pid {pid})"),
            None => format!("pid {pid} ({host})"),
        }));
    }
    let numbers: BTreeSet<_> = members.iter().filter_map(|member| member.rank).collect();
    let numbers = Vec::from_iter(numbers);
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run[run.len() - 1]]);
    match &runs.collect::<Vec<_>>()[..] {
        [] => count(members.len()),
        runs => format!("{} ({})", ranks(runs), count(members.len())),
    }
}

fn ranks(runs: &[[u32; 2]]) -> String {
    let run = |&[first, last]: &[u32; 2]| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let is_one = matches!(runs, [[first, last]] if first == last);
    format!("{} {}", if is_one { "rank" } else { "ranks" }, list(runs.iter().map(run)))
}
