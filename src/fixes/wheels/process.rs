//! This process, as the model of the loader needs it.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use gpushim_machine::libraries::{
    Library, Loader, file_name, refuses_executable_stack, split_off_system_folders,
};
use gpushim_machine::wheels::Wheels;

use super::{real_loader, sites};
use gpushim_host::environment;
use gpushim_host::loader::modules::{self, Module};
use gpushim_host::python::Python;

pub struct Process {
    pub loader: Loader,
    python: &'static Python,
    /// The loaded modules' files, in the order of their loading.
    files: Vec<PathBuf>,
}

impl Process {
    /// `None` unless it runs Python.
    pub fn now() -> Option<Self> {
        let python = Python::find()?;
        let mut loader = Loader::new("/".as_ref());
        let program = std::env::current_exe().unwrap_or_default();
        loader.program_rpath = Library::read(&program).map(|own| own.rpath).unwrap_or_default();
        // Programs change LD_LIBRARY_PATH, which the loader read only once. So we ask for our own
        // list, in which it lies between the program's folders and the system's.
        let mut folders = real_loader::folders_at(Self::now as *const () as usize)?;
        loader.system_folders = split_off_system_folders(&mut folders);
        let is_programs = |folder: &PathBuf| loader.program_rpath.contains(folder);
        loader.library_path = folders.into_iter().skip_while(is_programs).collect();

        let describe = |module: &Module| {
            let soname = module.dynamic.soname().map(|name| name.to_string_lossy().into_owned());
            let is_executable = |(_, flags): (_, u32)| flags & libc::PF_X != 0;
            (
                module.path().to_owned(),
                soname,
                module.segments(libc::PT_GNU_STACK).any(is_executable),
            )
        };
        let loaded: Vec<_> = modules::with_all(|modules| modules.iter().map(describe).collect());
        // The vDSO has no file, and the program no name.
        for (file, soname, _) in loaded.iter().filter(|(file, ..)| file.components().count() > 1) {
            loader.note_loaded(soname.as_deref().unwrap_or(file_name(file)), file);
        }
        // SAFETY: glibc returns a constant string.
        let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
        let tunables = environment::variable("GLIBC_TUNABLES").unwrap_or_default();
        loader.refuses_executable_stack = refuses_executable_stack(&glibc, &tunables)
            && !loaded.iter().any(|&(.., has_one)| has_one);
        Some(Self { loader, python, files: loaded.into_iter().map(|(file, ..)| file).collect() })
    }

    /// The wheels that the module at `user` could be meant to use.
    pub fn wheels(&self, user: &Path) -> Wheels {
        let files: Vec<_> =
            [user.to_owned()].into_iter().chain(self.files.iter().cloned()).collect();
        Wheels::new(sites::of(self.python, &files))
    }
}
