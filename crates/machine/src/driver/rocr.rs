//! The copy of ROCr that a HIP would get.

use std::path::{Path, PathBuf};

use gpushim_plan::Version;
use gpushim_plan::triage::{Host, Rocr};

use crate::libraries::{Load, Loader, Symbols};

/// `hip` is the file of that release of HIP.
pub fn rocr(hip: &Path, release: Option<Version>, loader: &Loader, host: &Host) -> Rocr {
    Rocr { hip: release, without_wsl: host.is_wsl.then(|| without_wsl(hip, loader)).flatten() }
}

fn without_wsl(hip: &Path, loader: &Loader) -> Option<PathBuf> {
    let load = Load::of(hip, loader).ok()?;
    let link = load.links.iter().find(|link| link.name.starts_with("libhsa-runtime64"))?;
    let file = load.file_of(link)?;
    // AMD's builds for WSL link Microsoft's library. Later ones for Linux can open one of their own.
    let is_for_wsl = load
        .links
        .iter()
        .any(|link| link.name.starts_with("libdxcore") || link.name.starts_with("librocdxg"));
    let asker = loader.asker([&*loader.read(file).ok()?]);
    let has_bridge =
        ["librocdxg.so", "librocdxg.so.1"].iter().any(|name| loader.find(name, &asker).is_some());
    let knows_device =
        String::from_utf8_lossy(Symbols::open(file).ok()?.constants()?).contains("/dev/dxg");
    let reaches_gpu = is_for_wsl || knows_device && has_bridge;
    (!reaches_gpu).then(|| file.to_owned())
}
