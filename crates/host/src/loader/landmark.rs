//! Tells whether a module is still loaded, with no lock and without touching its memory.

use std::mem::offset_of;
use std::{io, ptr};

use libc::{Elf64_Ehdr, FUTEX_CMP_REQUEUE, FUTEX_PRIVATE_FLAG};

use super::modules::{self, Module};
use crate::SavedErrno;

/// Addresses in a module, and words there that another file is unlikely to have in the same place.
#[derive(Default, PartialEq)]
pub struct Landmark(Vec<(usize, u32)>);

impl Landmark {
    /// The landmark of the module that holds `address`. Code outside any module counts as always
    /// loaded.
    pub fn at(address: usize) -> Self {
        modules::with_one(address, Self::of).unwrap_or_default()
    }

    /// Takes the last word of each note segment, one of which usually ends in the build id, and the
    /// offset of the section headers, which varies with the file's size.
    pub fn of(module: &Module) -> Self {
        let notes = module.segments(libc::PT_NOTE).map(|(at, _)| at.end.wrapping_sub(4));
        let size = module.extent().start + offset_of!(Elf64_Ehdr, e_shoff);
        let is_constant = |address: &usize| {
            let mut segments = module.segments(libc::PT_LOAD);
            let is_read_only = |flags| flags & (libc::PF_R | libc::PF_W) == libc::PF_R;
            segments.any(|(at, flags)| at.contains(address) && is_read_only(flags))
        };
        let addresses = notes.chain([size]).map(|address| address & !3).filter(is_constant);
        // SAFETY: each is an aligned word of a readable segment.
        Self(addresses.map(|address| (address, unsafe { *(address as *const u32) })).collect())
    }

    pub fn is_still_loaded(&self) -> bool {
        let _errno = SavedErrno::now();
        self.0.iter().all(|&(address, word)| {
            // A requeue of zero waiters only compares the word at `address`. If that is unmapped,
            // it fails where a plain read would crash.
            let (operation, none) = (FUTEX_CMP_REQUEUE | FUTEX_PRIVATE_FLAG, 0_usize);
            let elsewhere = ptr::from_ref(&word);
            // SAFETY: the kernel checks the address, and changes nothing.
            let status = unsafe {
                libc::syscall(libc::SYS_futex, address, operation, none, none, elsewhere, word)
            };
            // A sandbox may refuse the system call. Then assume that the module is still loaded, as
            // most are.
            let error = (status != 0).then(io::Error::last_os_error).and_then(|e| e.raw_os_error());
            !matches!(error, Some(libc::EAGAIN | libc::EFAULT))
        })
    }
}
