//! The folders in which the running Python has its packages.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use gpushim_host::python::Python;

/// In the order to try them. `files` are the loaded modules.
pub fn of(python: &'static Python, files: &[PathBuf]) -> Vec<PathBuf> {
    let candidates: Vec<PathBuf> = match python.gil() {
        Some(gil) => gil.search_path().into_iter().map(|s| OsString::from_vec(s).into()).collect(),
        None => imported_from(files),
    };
    // Python puts the current directory in `sys.path` under several spellings.
    let current = Path::new(".").canonicalize().ok();
    let mut sites = Vec::new();
    for site in candidates {
        if site.is_absolute() && !sites.contains(&site) && site.canonicalize().ok() != current {
            sites.push(site);
        }
    }
    sites
}

/// Without the GIL we cannot read `sys.path`, but the modules show which of its folders are in use.
/// No other parent of theirs will do: anyone can make a `/tmp/nvidia`.
fn imported_from(files: &[PathBuf]) -> Vec<PathBuf> {
    let added: Vec<_> = env::split_paths(&env::var_os("PYTHONPATH").unwrap_or_default()).collect();
    let is_site = |folder: &&Path| {
        folder.ends_with("site-packages")
            || folder.ends_with("dist-packages")
            || added.iter().any(|entry| entry == folder)
    };
    files.iter().filter_map(|file| file.ancestors().find(is_site)).map(Path::to_owned).collect()
}
