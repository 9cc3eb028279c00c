//! When `driver-library` acts. The library and `gpushim run` both ask here.

use std::fmt;
use std::path::{Path, PathBuf};

use gpushim_plan::devices::{Detail, Machine};
use gpushim_plan::triage::{LibcudaKind, wrong_libcuda};
use gpushim_plan::version_in_name;

use super::host::nvidia_host;
use super::libcuda::{classify, libcuda};
use crate::libraries::{Asker, Loader, file_name};
use crate::nvidia;

const COMPANIONS: &str = "libnvidia-ptxjitcompiler.so.1 libnvidia-nvvm.so.4";

/// A way round a `libcuda` that is known not to work.
pub struct Detour {
    /// That one.
    pub wrong: PathBuf,
    /// The driver's own.
    pub own: PathBuf,
    cause: String,
}

impl Detour {
    /// For a search for `name`, which is `libcuda.so.1` or `libcuda.so`.
    pub fn find(name: &str, loader: &Loader, asker: &Asker, sysroot: &Path) -> Option<Self> {
        let host = nvidia_host(sysroot);
        // Every CUDA program comes this way, and for nearly all it ends here.
        let wrong = classify(&loader.find(name, asker)?, &host);
        let detail = match wrong.kind {
            LibcudaKind::Stub => Detail::Presence,
            LibcudaKind::Compatibility(_) => Detail::Kernel,
            LibcudaKind::Driver(_) | LibcudaKind::Damaged | LibcudaKind::Other => return None,
        };
        let machine = Machine { nvidia: nvidia::gpus(sysroot, detail).ok()?, ..Machine::default() };
        let cause = wrong_libcuda(&host, &machine, &wrong)?;
        Some(Self { own: libcuda(name, loader, asker, &host).own?, wrong: wrong.path, cause })
    }

    /// The driver opens its compilers by name, and a compatibility copy brings those of its own
    /// release. This gives each such name with the driver's own file.
    pub fn companions(&self) -> Vec<(&'static str, PathBuf)> {
        let real = self.own.canonicalize().unwrap_or_default();
        let own = |name: &'static str| {
            let whole = version_in_name(file_name(&real)).zip(name.split_once(".so."));
            let whole = whole
                .map(|(release, (stem, _))| real.with_file_name(format!("{stem}.so.{release}")));
            let mut files = whole.into_iter().chain([self.own.with_file_name(name)]);
            let wrong = self.wrong.with_file_name(name);
            Some((name, files.find(|file| wrong.exists() && *file != wrong && file.exists())?))
        };
        COMPANIONS.split(' ').filter_map(own).collect()
    }
}

impl fmt::Display for Detour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, and it comes before {}", self.cause, self.own.display())
    }
}
