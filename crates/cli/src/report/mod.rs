//! `gpushim report`: one summary of many processes' reports.

mod blame;
mod process;
mod render;
mod situation;
mod story;
mod summary;

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use gpushim_plan::report::{Report, SCHEMA};
use process::Process;
use summary::{Skipped, Summary};

use crate::{Failure, json, print};

/// Far more than any report needs. Something else in the folder may be called `.json` too.
const MAX_BYTES: u64 = 16 << 20;
/// The longest that a host's name can be. The summary repeats it for each fix.
const MAX_HOST: usize = 255;

pub fn command() -> Command {
    let folder = Arg::new("FOLDER")
        .help("The folder that GPUSHIM_REPORT_DIR named")
        .value_parser(value_parser!(PathBuf))
        .required(true);
    Command::new("report")
        .about("Tell how each process of a job ended, and which failed first")
        .arg(folder)
        .arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON"))
}

pub fn summarise(arguments: &ArgMatches) -> Result<(), Failure> {
    let folder = arguments.get_one::<PathBuf>("FOLDER").expect("clap requires it");
    let entries = fs::read_dir(folder)
        .map_err(|error| Failure::new(1, format!("cannot read {folder:?}: {error}")))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));

    let (mut reports, mut skipped) = (Vec::new(), Vec::new());
    for file in files {
        match read(&file) {
            Ok(report) => reports.push(report),
            Err(error) => {
                skipped
                    .push(Skipped { file: file.display().to_string(), reason: error.to_string() });
            }
        }
    }
    reports.sort_by(|a, b| a.member().cmp(&b.member()));
    let summary = Summary::of(&reports, skipped);
    let text = match arguments.get_flag("json") {
        true => json(&summary),
        false => render::text(&summary),
    };
    print(text.as_bytes())?;
    if reports.is_empty() {
        let why = "a process writes one at its first GPU call, if GPUSHIM_REPORT_DIR is set";
        return Err(Failure::new(1, format!("{folder:?} holds no report; {why}")));
    }
    Ok(())
}

fn read(file: &Path) -> Result<Process, Box<dyn Error>> {
    // Opening a pipe would wait for a writer.
    let metadata = fs::metadata(file)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err("it is no plain file of a report's size".into());
    }
    let report: Report = serde_json::from_str(&fs::read_to_string(file)?)?;
    match report.schema {
        SCHEMA if report.host.len() > MAX_HOST => Err("its host's name is too long".into()),
        SCHEMA if process::time(&report.updated).is_none() => {
            Err("its `updated` is no RFC 3339 time in UTC".into())
        }
        SCHEMA => Ok(Process::new(report, metadata.modified().ok())),
        other => Err(format!("it has schema {other}, and this gpushim reads {SCHEMA}").into()),
    }
}
