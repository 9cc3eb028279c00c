//! Marks the beginning and the end of a thread's call in that thread's slot.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use gpushim_host::{contain, fork, system};

use super::slots::{self, Slot};
use super::watchdog;

/// Stands in for the slot of a thread that has none yet. It always looks busy, so that the hot
/// path's one test rejects both such a thread and a nested call.
static NO_SLOT: Slot = Slot::new(1);

thread_local! {
    static OWN: Cell<&'static Slot> = const { Cell::new(&NO_SLOT) };
}

/// The call ends when this is dropped, also if an exception passes.
pub struct InCall(&'static Slot);

/// Tells the watchdog, which the user must have asked for, that this thread is in a call.
///
/// `frame` is where `stack` finds the arguments and the caller, or zero. A call
/// within another is part of it, and gets `None`.
pub fn enter(name: &'static CStr, frame: usize) -> Option<InCall> {
    Some(Ready::with_slot()?.enter(name, frame))
}

/// Ends the call that this thread is in, if there is one, in place of its [`InCall`].
pub fn end_call() {
    let slot = OWN.get();
    if !ptr::eq(slot, &NO_SLOT) && Ready::now().is_none() {
        drop(InCall(slot));
    }
}

/// Runs `call` as after [`enter`]. The call also ends if a signal handler jumps out of it.
#[cfg(target_os = "linux")]
pub fn during<T>(name: &'static CStr, frame: usize, call: impl FnOnce() -> T) -> T {
    match Ready::with_slot() {
        Some(ready) => ready.during(name, frame, call),
        None => call(),
    }
}

/// This thread has its slot and is in no call: the common case of [`during`], for a hot path.
pub struct Ready {
    slot: &'static Slot,
    steps: usize,
}

impl Ready {
    #[inline(always)]
    pub fn now() -> Option<Self> {
        let slot = OWN.get();
        let steps = slot.steps.load(Relaxed);
        steps.is_multiple_of(2).then_some(Self { slot, steps })
    }

    fn with_slot() -> Option<Self> {
        if ptr::eq(OWN.get(), &NO_SLOT) {
            take_slot();
        }
        Self::now()
    }

    #[cfg(target_os = "linux")]
    #[inline(always)]
    pub fn during<T>(self, name: &'static CStr, frame: usize, call: impl FnOnce() -> T) -> T {
        extern "C" fn jumped_out(_: usize) {
            end_call();
        }
        system::on_longjmp(jumped_out, || {
            let _in_call = self.enter(name, frame);
            call()
        })
    }

    #[inline(always)]
    fn enter(self, name: &'static CStr, frame: usize) -> InCall {
        self.slot.name_at(self.steps).store(name.as_ptr().cast_mut(), Relaxed);
        self.slot.frame.store(frame, Relaxed);
        self.slot.step();
        InCall(self.slot)
    }
}

impl Drop for InCall {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.step();
        compiler_fence(SeqCst);
        if self.0.held.load(Acquire) {
            self.0.wait_until_released();
        }
    }
}

#[cold]
fn take_slot() {
    // A Rust destructor would be registered under the loader's lock. A key's is not.
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let take = || {
        let key = (*KEY.get_or_init(set_up))?;
        let slot = Slot::take();
        // SAFETY: the key is ours, and its destructor takes the value for a slot.
        unsafe {
            libc::pthread_setspecific(key, ptr::from_ref(slot).cast());
            slot.pthread.store(libc::pthread_self() as usize, Relaxed);
        }
        slot.thread_id.store(system::thread_id(), Relaxed);
        OWN.set(slot);
        watchdog::start();
        Some(())
    };
    fork::postponed(|| contain(take));
}

fn set_up() -> Option<libc::pthread_key_t> {
    unsafe extern "C" fn thread_ending(slot: *mut c_void) {
        // SAFETY: the key's values are leaked slots.
        let slot = unsafe { &*slot.cast::<Slot>() };
        OWN.set(&NO_SLOT);
        slot.give_back();
    }
    /// The parent's threads are gone. The child's first call starts everything afresh.
    extern "C" fn in_child() {
        OWN.replace(&NO_SLOT).held.store(false, Relaxed);
        slots::forget_all();
        watchdog::reset_in_child();
    }

    let mut key = 0;
    // SAFETY: both are plain functions of a library that is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        (libc::pthread_key_create(&mut key, Some(thread_ending)) == 0).then_some(key)
    }
}
