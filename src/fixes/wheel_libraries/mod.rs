//! pip puts cuBLAS and cuDNN where the dynamic loader does not look.
//!
//! When a `dlopen` of one is about to fail, we replace the bare name with the path of pip's copy.
//! The real `dlopen` then runs as the caller's own call, with the caller's flags.

mod caller;
mod library;
mod search;
mod sites;

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpushim_plan::{Fix, FixState};

use self::caller::Caller;
use self::library::Library;
use self::search::SearchPath;
use super::support::{Error, attempt};
use crate::watch::{outcomes, report};
use gpushim_host::log::{Level, info, warn};
use gpushim_host::python::Python;
use gpushim_host::{environment, keep, settings};

const FIX: Fix = Fix::WheelLibraries;

/// The path that `caller`'s `dlopen` should get in place of `name`, if any.
///
/// # Safety
/// `name` is null or a C string.
#[inline]
pub unsafe fn substitute(
    name: *const c_char,
    flags: c_int,
    caller: usize,
) -> Option<&'static CStr> {
    if name.is_null() || flags & libc::RTLD_NOLOAD != 0 {
        return None;
    }
    // SAFETY: the caller's promise.
    let name = unsafe { environment::if_prefixed(name, "libcu") }?;
    consider(name.to_str().ok()?, caller)
}

#[cold]
fn consider(name: &str, caller: usize) -> Option<&'static CStr> {
    if !settings().allows(FIX) {
        return None;
    }
    attempt(FIX, || match Rescue::plan(name, caller) {
        Some(rescue) => rescue.carry_out(name),
        None => Ok(None),
    })?
}

struct Rescue {
    library: Library,
    folder: PathBuf,
    search_path: SearchPath,
}

impl Rescue {
    fn plan(name: &str, caller: usize) -> Option<Self> {
        let library = Library::named(name)?;
        let python = Python::find()?;
        let search_path = SearchPath::of(caller).filter(|path| !path.finds(name))?;
        let caller = Caller::at(caller, library)?;

        let suits = |site: &&PathBuf| {
            library.folder(site).join(name).is_file()
                && caller.cuda_major.is_none_or(|major| library.cuda_major(site) == Some(major))
        };
        let sites = sites::of(python, &caller.files);
        let installed: Vec<_> = sites.iter().filter(suits).map(|s| library.folder(s)).collect();
        if installed.is_empty() {
            say_what_to_install(name, library, &caller);
            return None;
        }
        let holds_all = |folder: &PathBuf| caller.siblings.iter().all(|file| is_in(folder, file));
        let folder = installed.into_iter().find(holds_all);
        if folder.is_none() {
            info!(
                "{}: pip's {name} is not used, since parts from elsewhere are loaded",
                FIX.name()
            );
        }
        Some(Self { library, folder: folder?, search_path })
    }

    fn carry_out(self, name: &str) -> Result<Option<&'static CStr>, Error> {
        let state = settings().state_of(FIX, true);
        let cause =
            format_args!("the loader cannot find {name}, which is in {}", self.folder.display());
        outcomes::acted(FIX, state, Level::Warn, cause);
        report::flush();
        if state != FixState::Applied {
            return Ok(None);
        }
        // The parts find each other by RUNPATH, which a stray one in LD_LIBRARY_PATH outranks.
        for part in self.library.file_names() {
            if self.folder.join(&part).is_file() && self.search_path.finds(&part) {
                search::load(&self.folder.join(part))?;
            }
        }
        // Never freed: we jump to `dlopen`, and so do not see it return.
        let path = CString::new(self.folder.join(name).into_os_string().into_vec())?;
        Ok(Some(keep(path.into_boxed_c_str())))
    }
}

fn is_in(folder: &Path, file: &Path) -> bool {
    file.parent().and_then(|parent| parent.canonicalize().ok()) == folder.canonicalize().ok()
}

fn say_what_to_install(name: &str, library: Library, caller: &Caller) {
    static SAID: AtomicBool = AtomicBool::new(false);
    if caller.depends_on_it && !SAID.swap(true, Relaxed) {
        let requirement = library.requirement(caller.cuda_major);
        warn!("{}: no suitable {name} is installed. Try: pip install {requirement}", FIX.name());
    }
}
