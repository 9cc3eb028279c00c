//! One loaded module: the program, or a shared library.

use std::ffi::{CStr, OsStr, c_char};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use libc::{Elf64_Phdr, dl_phdr_info};

use super::elf::Dynamic;

/// A module that cannot be unloaded during `'a`, of which nothing has been read yet.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    base: usize,
    name: *const c_char,
    headers: *const [Elf64_Phdr],
    module: PhantomData<&'a ()>,
}

// SAFETY: the name and the headers belong to the module, and no thread changes them.
unsafe impl Send for Listed<'_> {}
// SAFETY: as above.
unsafe impl Sync for Listed<'_> {}

/// Compares only addresses, so either side may be a module that has been unloaded.
impl PartialEq for Listed<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.base, self.name, self.headers) == (other.base, other.name, other.headers)
    }
}

impl<'a> Listed<'a> {
    /// # Safety
    /// `info` comes from `dl_iterate_phdr`, and its module stays loaded for `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(info: &dl_phdr_info) -> Self {
        let headers = ptr::slice_from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        Self { base: info.dlpi_addr as usize, name: info.dlpi_name, headers, module: PhantomData }
    }

    pub fn read(self) -> Module<'a> {
        let tags = self.segments(libc::PT_DYNAMIC).next();
        // SAFETY: that segment is the dynamic section.
        let dynamic = tags.map(|(tags, flags)| unsafe {
            Dynamic::new(self.base, tags.start as *const _, flags & libc::PF_W == 0)
        });
        Module { listed: self, dynamic: dynamic.unwrap_or_default() }
    }

    /// Whether one of its segments holds `address`. Testing the extent would be wrong: the kernel
    /// leaves the gaps between the loader's own segments free, and in older builds other libraries
    /// fit there.
    pub fn holds(self, address: usize) -> bool {
        // The first segment is the lowest, and rules out half of all modules at once.
        let mut from_below = self.segments(libc::PT_LOAD).take_while(|(at, _)| at.start <= address);
        from_below.any(|(at, _)| address < at.end)
    }

    /// Whether it is part of glibc, or the vDSO. Every process has those, and they use no GPU.
    #[inline(always)]
    pub fn is_glibcs(self) -> bool {
        let name = self.name().to_bytes();
        name.ends_with(b"/libc.so.6")
            || name.ends_with(b"/libdl.so.2")
            || name.ends_with(b"/libpthread.so.0")
            || name.ends_with(b"/ld-linux-x86-64.so.2")
            || name == b"linux-vdso.so.1"
    }

    fn name(self) -> &'a CStr {
        // SAFETY: the loader keeps that C string for as long as the module.
        unsafe { CStr::from_ptr(self.name) }
    }

    pub fn is_ours(self) -> bool {
        static IN_US: u8 = 0;
        self.holds(ptr::addr_of!(IN_US).addr())
    }

    fn segments(self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> + use<'a> {
        // SAFETY: the loader gave the address and the number of the program headers.
        let headers: &'a [Elf64_Phdr] = unsafe { &*self.headers };
        headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }
}

/// A module that cannot be unloaded during `'a`.
#[derive(Clone, Copy)]
pub struct Module<'a> {
    listed: Listed<'a>,
    pub dynamic: Dynamic<'a>,
}

impl<'a> Module<'a> {
    pub(super) fn name(&self) -> &'a CStr {
        self.listed.name()
    }

    /// As the loader opened it. The program's own is empty.
    pub fn path(&self) -> &'a Path {
        Path::new(OsStr::from_bytes(self.name().to_bytes()))
    }

    /// The address of the function `name`, if this module defines it.
    #[inline(always)]
    pub fn function(&self, name: &CStr) -> Option<usize> {
        self.dynamic.definition(name).map(|definition| definition.address)
    }

    /// The addresses and flags of each segment of a type.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> + use<'a> {
        self.listed.segments(kind)
    }

    /// From the first mapped byte to the last.
    pub fn extent(&self) -> Range<usize> {
        let loaded = self.segments(libc::PT_LOAD).map(|(range, _)| range);
        loaded.reduce(|first, last| first.start..last.end).unwrap_or_default()
    }

    pub fn holds(&self, address: usize) -> bool {
        self.listed.holds(address)
    }

    pub fn is_ours(&self) -> bool {
        self.listed.is_ours()
    }

    pub(super) fn is_glibcs(&self) -> bool {
        self.listed.is_glibcs()
    }

    /// Whether this is gpushim, perhaps another copy. Nothing else hooks both of these.
    pub fn is_a_shim(&self) -> bool {
        self.function(c"__gmon_start__").is_some() && self.function(c"dlsym").is_some()
    }

    /// Whether the loader would take this module for a `DT_NEEDED` of `name`.
    pub fn answers_to(&self, name: &CStr) -> bool {
        let folder = self.name().to_bytes().strip_suffix(name.to_bytes());
        matches!(folder, Some([] | [.., b'/'])) || self.dynamic.soname() == Some(name)
    }
}
