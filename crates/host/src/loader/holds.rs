//! Keeps a library loaded for as long as a module that we have bound to it.
//!
//! The loader normally does that for a module which uses a library without linking it. But it
//! resolved these imports to our exports, so it does not know that the module uses the library.
//!
//! Nothing here takes the loader's list lock, which a plain `dlsym` or `dlclose` does not need.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::modules::Module;
use super::{arrivals, next};
use crate::contain;
use crate::fork::Shared;

struct Hold {
    /// The library's name, as the loader has it.
    name: CString,
    state: State,
    /// The start address of each module that uses it. The serial number tells apart two modules
    /// that were loaded at the same address, one after the other.
    users: BTreeMap<usize, u64>,
}

enum State {
    /// The library's constructors have not run. Opening it now would run them before those of the
    /// libraries that it needs. It waits for a module at any of these addresses to start.
    AwaitsStart(Vec<Range<usize>>),
    Wanted,
    /// Our handle.
    Taken(usize),
}

static HOLDS: Shared<Vec<Hold>> = Shared::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// During a `dlclose` the loader may already have decided to unload a library, and opening it
    /// again would not prevent that.
    static IS_CLOSING: Cell<bool> = const { Cell::new(false) };
}

/// Notes that `user` has been bound to `library`. [`module_starting`] then takes the reference:
/// at once if `awaited` is empty, and otherwise as the first of the modules there starts.
pub fn add(user: &Module, library: &Module, awaited: Vec<Range<usize>>) {
    let start = user.extent().start;
    if !library.holds(start) && !user.dynamic.needed().any(|name| library.answers_to(name)) {
        let state = if awaited.is_empty() { State::Wanted } else { State::AwaitsStart(awaited) };
        note(start, library.name(), state);
    }
}

/// Holds the global library at the address `library` for the module at the address `user`.
pub fn add_by_address(user: usize, library: usize) {
    if let (Some(user), Some(library)) = (module_at(user), module_at(library))
        && user.dli_fbase != library.dli_fbase
        // A library that came with the program is never unloaded, and may not have started yet.
        && !arrivals::came_with_program(library.dli_fname)
    {
        // SAFETY: the loader keeps that name, and a look-up has just found the library.
        note(user.dli_fbase.addr(), unsafe { CStr::from_ptr(library.dli_fname) }, State::Wanted);
        take_references(user.dli_fbase.addr());
    }
}

/// Takes the references that can be taken now that the module at `address` starts. The loader's
/// lock is held meanwhile, so no other thread's `dlclose` comes first.
#[inline]
pub fn module_starting(address: usize) {
    if ANY.load(Relaxed) {
        take_references(address);
    }
}

/// Calls the real `dlclose`, and then releases each library that only unloaded modules used. That
/// leaves the same libraries loaded as without us.
///
/// # Safety
/// As for libc's.
pub unsafe fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the handle is the caller's.
    let status = unsafe { close(handle as usize) };
    // After a failure nothing has been unloaded, and `dlerror` must stay as it is.
    while status == 0
        && ANY.load(Relaxed)
        && let Some(Some(unused)) = contain(remove_unused)
    {
        if let State::Taken(handle) = unused.state {
            // SAFETY: that reference is ours, and no other thread has it now.
            unsafe { close(handle) };
        }
    }
    status
}

fn note(user: usize, name: &CStr, state: State) {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    if IS_CLOSING.get() {
        return;
    }
    ANY.store(true, Relaxed);
    let serial = SERIAL.fetch_add(1, Relaxed);
    HOLDS.with(|holds| match holds.iter_mut().find(|hold| *hold.name == *name) {
        Some(hold) => _ = hold.users.insert(user, serial),
        None => holds.push(Hold { name: name.into(), state, users: [(user, serial)].into() }),
    });
}

/// # Safety
/// `handle` is a reference that its owner gives up.
unsafe fn close(handle: usize) -> c_int {
    type Dlclose = unsafe extern "C-unwind" fn(usize) -> c_int;
    let was_closing = IS_CLOSING.replace(true);
    // SAFETY: that is `dlclose`'s type. Who calls does not matter.
    let status = unsafe { mem::transmute::<usize, Dlclose>(next::DLCLOSE.address())(handle) };
    IS_CLOSING.set(was_closing);
    status
}

fn take_references(starting: usize) {
    type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> usize;

    let is_due = |hold: &&Hold| match &hold.state {
        State::AwaitsStart(awaited) => awaited.iter().any(|extent| extent.contains(&starting)),
        State::Wanted => true,
        State::Taken(_) => false,
    };
    let names: Vec<_> =
        HOLDS.with(|holds| holds.iter().filter(is_due).map(|hold| hold.name.clone()).collect());
    for name in names {
        // SAFETY: that is `dlopen`'s type, and with this flag it loads nothing.
        let handle = unsafe {
            let dlopen = mem::transmute::<usize, Dlopen>(next::DLOPEN.address());
            dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        };
        let is_kept = HOLDS.with(|holds| {
            let is_open = |hold: &Hold| hold.name == name && !matches!(hold.state, State::Taken(_));
            match holds.iter().position(is_open) {
                Some(index) if handle == 0 => _ = holds.swap_remove(index),
                Some(index) => holds[index].state = State::Taken(handle),
                None => return false,
            }
            true
        });
        if handle == 0 {
            next::forget_error();
        } else if !is_kept {
            // SAFETY: another thread was quicker, and this reference is still ours.
            unsafe { close(handle) };
        }
    }
}

/// Takes out a hold whose users have all been unloaded.
fn remove_unused() -> Option<Hold> {
    loop {
        // One user is enough to keep a library, so only each one's last is looked for. That is
        // done outside our lock, as it waits for the loader's.
        let last_user =
            |hold: &Hold| hold.users.last_key_value().map(|(&at, &serial)| (at, serial));
        let users: Vec<_> = HOLDS.with(|holds| holds.iter().filter_map(last_user).collect());
        let gone = users.into_iter().find(|&(start, _)| module_at(start).is_none())?;
        let unused = HOLDS.with(|holds| {
            let index = holds.iter().position(|hold| last_user(hold) == Some(gone))?;
            holds[index].users.pop_last();
            holds[index].users.is_empty().then(|| holds.swap_remove(index))
        });
        if unused.is_some() {
            return unused;
        }
    }
}

fn module_at(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: zeros are a valid record, and `dladdr` checks the address.
    unsafe {
        let mut info = mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0).then_some(info)
    }
}
