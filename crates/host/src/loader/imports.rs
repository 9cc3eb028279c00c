//! Changes what one module, and no other, finds under an imported name.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::list;
use super::modules::{self, Module};
use crate::arch::{Frame, IMPORT_RELOCATIONS};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the library does not import {0:?}")]
    NotImported(&'static CStr),
    #[error("the library's import table cannot be written: {0}")]
    Protected(#[from] io::Error),
}

/// The entries of a module's global offset table that were changed.
pub struct Redirection {
    originals: Vec<Original>,
    target: usize,
}

/// What an entry held. With lazy binding that may be a way into the loader, and no function.
#[derive(Clone, Copy)]
pub struct Original {
    entry: usize,
    target: usize,
}

impl Original {
    /// The destination for a router that wants the call to go where it would have gone. On aarch64
    /// all lazy entries hold one address, and the carried word tells the loader which is meant.
    pub fn resume(self, frame: &mut Frame) -> usize {
        if cfg!(target_arch = "aarch64") {
            frame.carried = self.entry;
        }
        self.target
    }
}

/// Points the imports of `names`, which are aliases, at `target` in the module at `module`.
///
/// # Safety
/// The module is fully relocated, and `target` can stand in for what it imports.
pub unsafe fn redirect(
    module: usize,
    names: &[&'static CStr],
    target: usize,
) -> Result<Redirection, Error> {
    let initials = |name: &&CStr| name.to_bytes_with_nul().first_chunk().copied();
    let replace = |module: &Module| {
        let dynamic = module.dynamic;
        let imports = dynamic.all_relocations().filter(|each| {
            IMPORT_RELOCATIONS.contains(&each.kind)
                && names.iter().any(|name| initials(name) == Some(dynamic.initials(each.symbol)))
                && names.contains(&dynamic.name(each.symbol))
        });
        // SAFETY: each is an entry of that module's table.
        let original = |entry| Original { entry, target: unsafe { read(entry) } };
        let originals: Vec<_> = imports.map(|each| original(each.address)).collect();
        let changes: Vec<_> = originals.iter().map(|each| (each.entry, target)).collect();
        // SAFETY: as above, and the caller vouches for `target`.
        unsafe { write(module, &changes) }.map(|()| originals)
    };
    let originals = modules::with_one(module, replace).unwrap_or(Ok(Vec::new()))?;
    match originals.is_empty() {
        true => Err(Error::NotImported(names[0])),
        false => Ok(Redirection { originals, target }),
    }
}

impl Redirection {
    /// What the module found there before.
    pub fn original(&self) -> Original {
        self.originals[0]
    }

    /// # Safety
    /// The module is still loaded.
    pub unsafe fn undo(&self) -> io::Result<()> {
        // SAFETY: the entries are that module's, and get back what they held.
        let restore = |module: &Module| unsafe {
            // What somebody has put there since is theirs.
            let ours = self.originals.iter().filter(|each| read(each.entry) == self.target);
            write(module, &ours.map(|each| (each.entry, each.target)).collect::<Vec<_>>())
        };
        modules::with_one(self.original().entry, restore).unwrap_or(Ok(()))
    }
}

/// # Safety
/// `address` is that of a relocated word in a loaded module.
#[inline(always)]
pub unsafe fn read(address: usize) -> usize {
    let word = address as *mut usize;
    // SAFETY: the caller's promise. Only a packed structure's word is not aligned.
    unsafe {
        if word.is_aligned() {
            (*word.cast::<AtomicUsize>()).load(Relaxed)
        } else {
            word.read_unaligned()
        }
    }
}

/// Stores each pair's word at its address.
///
/// # Safety
/// Each address is that of a relocated word in `module`, which may hold the new value.
pub unsafe fn write(module: &Module, changes: &[(usize, usize)]) -> io::Result<()> {
    let store = |&(address, value): &(usize, usize)| {
        let word = address as *mut usize;
        // SAFETY: the caller's promise, and the word is writable now.
        unsafe {
            match word.is_aligned() {
                true => AtomicUsize::from_ptr(word).store(value, Release),
                false => word.write_unaligned(value),
            }
        }
    };
    let places = changes.iter().map(|&(address, _)| address..address + size_of::<usize>());
    with_writable(module, places, || changes.iter().for_each(store))
}

/// Runs `change` while `places` in `module` can be written. Fails unless all are in its data.
pub fn with_writable(
    module: &Module,
    places: impl Iterator<Item = Range<usize>>,
    change: impl FnOnce(),
) -> io::Result<()> {
    // SAFETY: sysconf has no preconditions.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page_of = |address: usize| address & !(page_size - 1);
    // The loader makes whole pages read-only, rounding both ends down.
    let sealed = module.segments(libc::PT_GNU_RELRO).last();
    let sealed = sealed.map_or(0..0, |(at, _)| page_of(at.start)..page_of(at.end));

    // One span, since PyTorch's sealed data is megabytes long and its imports lie together.
    let mut pages: Option<Range<usize>> = None;
    for place in places {
        if !is_data(module, place.start) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let (start, end) = (place.start.max(sealed.start), place.end.min(sealed.end));
        if start < end {
            let so_far = pages.unwrap_or(start..end);
            pages = Some(page_of(start.min(so_far.start))..end.max(so_far.end));
        }
    }
    let Some(pages) = pages else {
        change();
        return Ok(());
    };
    // SAFETY: the pages hold only data, and stay readable throughout.
    let protect = |how| match unsafe { libc::mprotect(pages.start as _, pages.len(), how) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    // The lock keeps another thread from sealing the pages under us.
    list::locked(|_| {
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        change();
        protect(libc::PROT_READ)
    })
}

/// Whether `address` is in a segment that was loaded writable. A relocation can be in the code too.
pub fn is_data(module: &Module, address: usize) -> bool {
    let mut segments = module.segments(libc::PT_LOAD);
    segments.any(|(at, flags)| at.contains(&address) && flags & libc::PF_W != 0)
}
