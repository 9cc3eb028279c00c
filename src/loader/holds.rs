//! Keeps a library loaded for as long as a module that we have bound to it.
//!
//! The loader does that for a module which uses a library without linking it. It bound these
//! references to us, so it does not know of them.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::modules::{self, Module};
use super::next;
use crate::host::contain;
use crate::host::fork::Shared;

struct Hold {
    /// The library's name, as the loader has it.
    name: CString,
    /// Zero until the first `dlclose`. To open the library while it is being loaded would run its
    /// constructors too soon.
    handle: usize,
    /// Where each of its users begins.
    users: BTreeSet<usize>,
}

static HOLDS: Shared<Vec<Hold>> = Shared::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

/// Notes that `user` has been bound to `library`.
pub fn add(user: &Module, library: &Module) {
    let start = user.extent().start;
    if library.holds(start) || user.dynamic.needed().any(|name| library.answers_to(name)) {
        return;
    }
    ANY.store(true, Relaxed);
    HOLDS.with(|holds| match holds.iter_mut().find(|hold| *hold.name == *library.name()) {
        Some(hold) => _ = hold.users.insert(start),
        None => holds.push(Hold { name: library.name().into(), handle: 0, users: [start].into() }),
    });
}

/// The same, for the modules that hold those addresses.
pub fn add_by_address(user: usize, library: usize) {
    modules::with_one(user, |user| modules::with_one(library, |library| add(user, library)));
}

/// The next `dlclose`, after which the same libraries are left as would be without us.
///
/// # Safety
/// As for libc's.
pub unsafe fn dlclose(handle: *mut c_void) -> c_int {
    if ANY.load(Relaxed) {
        contain(take_references);
    }
    // SAFETY: the handle is the caller's.
    let status = unsafe { close(handle as usize) };
    // After a failure nothing has been unloaded, and `dlerror` must stay as it is.
    while status == 0
        && ANY.load(Relaxed)
        && let Some(Some(unused)) = contain(remove_unused)
    {
        if unused.handle != 0 {
            // SAFETY: that reference is ours, and no other thread has it now.
            unsafe { close(unused.handle) };
        }
    }
    status
}

/// # Safety
/// `handle` is a reference that its owner gives up.
unsafe fn close(handle: usize) -> c_int {
    type Dlclose = unsafe extern "C-unwind" fn(usize) -> c_int;
    // SAFETY: that is `dlclose`'s type. Who calls does not matter.
    unsafe { mem::transmute::<usize, Dlclose>(next::DLCLOSE.address())(handle) }
}

fn take_references() {
    type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> usize;

    let is_new = |hold: &&Hold| hold.handle == 0;
    let names: Vec<_> =
        HOLDS.with(|holds| holds.iter().filter(is_new).map(|hold| hold.name.clone()).collect());
    for name in names {
        // SAFETY: that is `dlopen`'s type, and with this flag it loads nothing.
        let handle = unsafe {
            let dlopen = mem::transmute::<usize, Dlopen>(next::DLOPEN.address());
            dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        };
        let is_kept = HOLDS.with(|holds| {
            let hold = holds.iter_mut().find(|hold| hold.name == name && hold.handle == 0);
            hold.map(|hold| hold.handle = handle).is_some()
        });
        if !is_kept && handle != 0 {
            // SAFETY: another thread was quicker, and this reference is still ours.
            unsafe { close(handle) };
        }
    }
}

/// Takes out a hold whose users have all been unloaded.
fn remove_unused() -> Option<Hold> {
    let is_gone =
        |start: &usize| modules::with_one(*start, |module| module.extent().start) != Some(*start);
    modules::frozen(|_| {
        HOLDS.with(|holds| {
            let is_unused = |hold: &mut Hold| {
                // One user is enough, so the rest are not looked for.
                while hold.users.last().is_some_and(is_gone) {
                    hold.users.pop_last();
                }
                hold.users.is_empty()
            };
            let index = holds.iter_mut().position(is_unused)?;
            Some(holds.swap_remove(index))
        })
    })
}
