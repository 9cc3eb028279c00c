//! The modules of our link-map namespace, in the order that they were loaded.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::{ptr, slice};

use libc::{Elf64_Phdr, dl_phdr_info};

use super::elf::Dynamic;
use crate::host::fork;

/// A module that cannot be unloaded during `'a`.
#[derive(Clone, Copy)]
pub struct Module<'a> {
    base: usize,
    name: &'a CStr,
    headers: &'a [Elf64_Phdr],
    pub dynamic: Dynamic<'a>,
}

impl<'a> Module<'a> {
    /// # Safety
    /// `info` comes from `dl_iterate_phdr`, and its callback outlasts `'a`.
    unsafe fn new(info: &dl_phdr_info) -> Self {
        let base = info.dlpi_addr as usize;
        // SAFETY: the loader gives a C string and the module's program headers.
        let (name, headers) = unsafe { (CStr::from_ptr(info.dlpi_name), headers(info)) };
        let tags = segments(base, headers, libc::PT_DYNAMIC).next();
        // SAFETY: that segment is the dynamic section.
        let dynamic = tags.map(|(tags, flags)| unsafe {
            Dynamic::new(base, tags.start as *const _, flags & libc::PF_W == 0)
        });
        Self { base, name, headers, dynamic: dynamic.unwrap_or_default() }
    }

    /// As the loader opened it. The program's own is empty.
    pub fn path(&self) -> &'a Path {
        Path::new(OsStr::from_bytes(self.name.to_bytes()))
    }

    /// The address of the function `name`, if this module defines it.
    #[inline(always)]
    pub fn function(&self, name: &CStr) -> Option<usize> {
        self.dynamic.definition(name).map(|definition| definition.address)
    }

    /// The addresses and flags of each segment of a type.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> + use<'a> {
        segments(self.base, self.headers, kind)
    }

    /// From the first mapped byte to the last.
    pub fn extent(&self) -> Range<usize> {
        let loaded = self.segments(libc::PT_LOAD).map(|(range, _)| range);
        loaded.reduce(|first, last| first.start..last.end).unwrap_or_default()
    }

    pub fn holds(&self, address: usize) -> bool {
        holds(self.base, self.headers, address)
    }

    pub fn is_ours(&self) -> bool {
        static IN_US: u8 = 0;
        self.holds(ptr::addr_of!(IN_US).addr())
    }

    /// Whether this is gpushim, perhaps another copy. Nothing else hooks both of these.
    pub fn is_a_shim(&self) -> bool {
        self.function(c"__gmon_start__").is_some() && self.function(c"dlsym").is_some()
    }

    /// Whether the loader would take this module for a `DT_NEEDED` of `name`.
    pub fn answers_to(&self, name: &CStr) -> bool {
        self.dynamic.soname() == Some(name)
            || self.path().ends_with(OsStr::from_bytes(name.to_bytes()))
    }
}

/// # Safety
/// As for [`Module::new`].
unsafe fn headers<'a>(info: &dl_phdr_info) -> &'a [Elf64_Phdr] {
    // SAFETY: the loader gives their address and number.
    unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) }
}

fn segments(
    base: usize,
    headers: &[Elf64_Phdr],
    kind: u32,
) -> impl Iterator<Item = (Range<usize>, u32)> {
    headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
        let start = base.wrapping_add(header.p_vaddr as usize);
        (start..start + header.p_memsz as usize, header.p_flags)
    })
}

/// The extent will not do. The kernel leaves the gaps between the loader's own segments free, and in
/// older builds one is wide enough for other libraries to land in.
fn holds(base: usize, headers: &[Elf64_Phdr], address: usize) -> bool {
    // The first segment is the lowest, and rules out half of all modules at once.
    let mut from_below =
        segments(base, headers, libc::PT_LOAD).take_while(|(at, _)| at.start <= address);
    from_below.any(|(at, _)| address < at.end)
}

/// Calls `visit` for each module until it returns something. No module is added or removed
/// meanwhile: glibc holds a recursive lock, and not the one that `dlopen` holds for constructors.
fn find_map<T>(mut visit: impl FnMut(&dl_phdr_info) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid record, and the pointer that we gave it below.
        unsafe { (*step.cast::<Step>())(&*info).into() }
    }

    let mut outcome = None;
    let mut step: Step = &mut |info| {
        // A panic must not skip the loader's unlocking.
        outcome = panic::catch_unwind(AssertUnwindSafe(|| visit(info))).transpose();
        outcome.is_some()
    };
    // SAFETY: `step` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut step).cast()) };
    outcome.map(|outcome| outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
}

/// Calls `work` with all the modules.
pub fn with_all<T>(work: impl FnOnce(&[Module]) -> T) -> T {
    let mut work = Some(work);
    let under_lock = |_: &dl_phdr_info| {
        let mut modules = Vec::new();
        find_map(|info| {
            // SAFETY: the outer iteration holds the lock until `work` is done.
            modules.push(unsafe { Module::new(info) });
            None::<()>
        });
        work.take().map(|work| work(&modules))
    };
    // A child would inherit glibc's lock in its held state.
    fork::postponed(|| find_map(under_lock)).expect("the program itself is a module")
}

/// Calls `work` with the module that holds `address`, if one does.
pub fn with_one<T>(address: usize, work: impl FnOnce(&Module) -> T) -> Option<T> {
    fork::postponed(|| with_one_while_loading(address, work))
}

/// As [`with_one`], for a module's initialiser: it allocates nothing and registers nothing. A fork
/// during a load is unsafe with or without us.
pub fn with_one_while_loading<T>(address: usize, work: impl FnOnce(&Module) -> T) -> Option<T> {
    let mut work = Some(work);
    find_map(|info| {
        let base = info.dlpi_addr as usize;
        // SAFETY: both borrows end within the callback.
        unsafe {
            let holds = holds(base, headers(info), address);
            work.take_if(|_| holds).map(|work| work(&Module::new(info)))
        }
    })
}
