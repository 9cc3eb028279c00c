//! The `dlsym`, `dlopen` and `dlclose` behind ours: the next interposer's, or else libc's.
//!
//! Allocators and sanitizers call `dlsym` while they set themselves up. So the first look-up
//! allocates nothing, takes no lock, and calls nothing that they intercept.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{iter, mem, ptr};

use super::elf::{Dynamic, Tag};

/// The public start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    _name: *const c_char,
    tags: *const Tag,
    next: *const LinkMap,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Rendezvous {
    _version: c_int,
    first: *const LinkMap,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static _DYNAMIC: Tag;
}

#[repr(C)]
pub struct Next {
    /// Zero until it is found. It comes first because the `dlsym` hook's assembly reads it.
    address: AtomicUsize,
    name: &'static CStr,
}

pub static DLSYM: Next = Next::new(c"dlsym");
pub static DLOPEN: Next = Next::new(c"dlopen");
pub static DLCLOSE: Next = Next::new(c"dlclose");

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            0 => self.find(),
            address => address,
        }
    }

    #[cold]
    fn find(&self) -> usize {
        let (mut after_us, mut address) = (false, 0);
        // SAFETY: if we were loaded at start-up, the walk ends among modules that never unload.
        let maps = iter::successors(unsafe { _r_debug.first.as_ref() }, |map| unsafe {
            map.next.as_ref()
        });
        for map in maps {
            // SAFETY: a link map gives a loaded module's base and dynamic section.
            let dynamic = unsafe { Dynamic::new(map.base, map.tags, false) };
            if ptr::eq(map.tags, &raw const _DYNAMIC) {
                after_us = true;
            } else if let Some(definition) = dynamic.definition(self.name) {
                // Loaded after libc, we find nothing behind us, and keep the last one in front.
                address = definition.address;
                if after_us {
                    break;
                }
            }
        }
        self.address.store(address, Relaxed);
        address
    }
}

/// The next `dlsym`, called as from our library.
///
/// # Safety
/// `handle` is valid for `dlsym`.
#[inline(never)]
pub unsafe fn dlsym(handle: *mut c_void, name: &CStr) -> Option<usize> {
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
    // SAFETY: that is `dlsym`'s type, and the caller vouches for the handle.
    let address = unsafe { mem::transmute::<usize, Dlsym>(DLSYM.address())(handle, name.as_ptr()) };
    (address != 0).then_some(address)
}

/// The first definition of `name` in the global scope after us. Clears a pending `dlerror`.
pub fn in_global_scope(name: &CStr, version: Option<&CStr>) -> Option<usize> {
    // SAFETY: `RTLD_NEXT` is a valid handle, and the rest are C strings.
    let found = unsafe {
        match version {
            Some(version) => libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()).addr(),
            None => dlsym(libc::RTLD_NEXT, name).unwrap_or(0),
        }
    };
    forget_error();
    (found != 0).then_some(found)
}

/// Discards the error of a look-up that the program did not make.
pub fn forget_error() {
    // SAFETY: dlerror has no preconditions.
    unsafe { libc::dlerror() };
}
