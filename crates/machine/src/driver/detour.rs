//! When `driver-library` acts. The library and `gpushim run` both ask here.

use std::fmt;
use std::path::{Path, PathBuf};

use gpushim_plan::devices::{Detail, Machine};
use gpushim_plan::triage::{LibcudaKind, wrong_libcuda};

use super::host::nvidia_host;
use super::libcuda::{classify, libcuda};
use crate::libraries::{Asker, Loader};
use crate::nvidia;

/// A way round a `libcuda` that is known not to work.
pub struct Detour {
    /// That one.
    pub wrong: PathBuf,
    /// The driver's own, which comes later in the search.
    pub own: PathBuf,
    cause: String,
}

impl Detour {
    /// For a search for `name`, which is `libcuda.so.1` or `libcuda.so`.
    pub fn find(name: &str, loader: &Loader, asker: &Asker, sysroot: &Path) -> Option<Self> {
        // Every CUDA program comes this way, and for nearly all it ends here.
        let wrong = classify(&loader.find(name, asker)?);
        let detail = match wrong.kind {
            LibcudaKind::Stub => Detail::Presence,
            LibcudaKind::Compatibility(_) => Detail::Kernel,
            LibcudaKind::Driver(_) | LibcudaKind::Other => return None,
        };
        let host = nvidia_host(sysroot);
        let machine = Machine { nvidia: nvidia::gpus(sysroot, detail).ok()?, ..Machine::default() };
        let cause = wrong_libcuda(&host, &machine, &wrong)?;
        Some(Self { own: libcuda(name, loader, asker, &host).own?, wrong: wrong.path, cause })
    }
}

impl fmt::Display for Detour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, and it comes before {}", self.cause, self.own.display())
    }
}
