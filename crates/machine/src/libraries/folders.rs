//! The folders that the loader searches.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Debian's, then those of Fedora and its kin. Each build of glibc has some of them.
const SYSTEM: &str = "/lib/TRIPLET /usr/lib/TRIPLET /lib64 /usr/lib64 /lib /usr/lib";
const TRIPLET: &str =
    if cfg!(target_arch = "aarch64") { "aarch64-linux-gnu" } else { "x86_64-linux-gnu" };

pub(super) fn system_folders() -> Vec<PathBuf> {
    SYSTEM.split(' ').map(|folder| folder.replace("TRIPLET", TRIPLET).into()).collect()
}

/// Takes the system's folders off the end of a list that the loader gave, and returns them.
pub fn split_off_system_folders(folders: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    // `LD_LIBRARY_PATH` may end in one of them, which is then in the list twice.
    let (known, mut own) = (system_folders(), Vec::new());
    while let Some(last) = folders.pop_if(|last| known.contains(last) && !own.contains(last)) {
        own.insert(0, last);
    }
    own
}

/// The folders in an RPATH, a RUNPATH or `LD_LIBRARY_PATH`. An empty one is the current folder.
pub fn search_list(list: &OsStr, origin: &Path) -> Vec<PathBuf> {
    let entries = list.as_bytes().split(|&byte| byte == b':').filter(|_| !list.is_empty());
    entries.map(|entry| with_origin(entry, origin)).collect()
}

/// Those of `folders` that exist, each once.
pub(super) fn existing(mut folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = BTreeSet::new();
    folders.retain(|folder| {
        folder.join(".").metadata().is_ok_and(|about| seen.insert((about.dev(), about.ino())))
    });
    folders
}

/// Only the loader knows what `$LIB` and `$PLATFORM` stand for.
pub(super) fn has_unknown_token(list: &[u8]) -> bool {
    let starts_one = |rest: &[u8]| rest.starts_with(b"LIB") || rest.starts_with(b"PLATFORM");
    list.split(|&byte| byte == b'$')
        .skip(1)
        .any(|rest| starts_one(rest.strip_prefix(b"{").unwrap_or(rest)))
}

pub(super) fn with_origin(mut rest: &[u8], origin: &Path) -> PathBuf {
    let ends_word =
        |after: &&[u8]| !after.first().is_some_and(|&c| c.is_ascii_alphanumeric() || c == b'_');
    let mut path = Vec::new();
    while let [first, others @ ..] = rest
        && path.len() <= libc::PATH_MAX as usize
    {
        let bare = rest.strip_prefix(b"$ORIGIN").filter(ends_word);
        if let Some(after) = bare.or_else(|| rest.strip_prefix(b"${ORIGIN}")) {
            path.extend(origin.as_os_str().as_bytes());
            rest = after;
        } else {
            path.push(*first);
            rest = others;
        }
    }
    OsString::from_vec(path).into()
}

/// The folders below each searched one that this processor can use, best first.
pub(super) fn hardware_folders() -> Vec<PathBuf> {
    (2..=level()).rev().map(|level| format!("glibc-hwcaps/x86-64-v{level}").into()).collect()
}

#[cfg(target_arch = "x86_64")]
fn level() -> usize {
    let has = [
        is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("popcnt"),
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2"),
        is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512bw"),
    ];
    1 + has.into_iter().take_while(|&has| has).count()
}

#[cfg(not(target_arch = "x86_64"))]
fn level() -> usize {
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_path_that_ends_in_a_system_folder_keeps_it() {
        let paths = |list: &str| search_list(list.as_ref(), "/".as_ref());
        let mut folders = paths("/opt/cuda:/usr/lib64:/lib64:/usr/lib64");
        assert_eq!(split_off_system_folders(&mut folders), paths("/lib64:/usr/lib64"));
        assert_eq!(folders, paths("/opt/cuda:/usr/lib64"));
    }
}
