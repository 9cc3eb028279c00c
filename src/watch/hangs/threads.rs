//! Marks the beginning and the end of a thread's call in that thread's slot.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;
#[cfg(target_os = "linux")]
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use gpushim_host::{contain, fork, system};

use super::own_slot::{self, NO_SLOT};
use super::slots::{self, Slot};
use super::watchdog;

/// The call ends when this is dropped, also if an exception passes.
pub struct InCall(
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "only hooks read it"))]
    &'static Slot,
);

/// Tells the watchdog, which the user must have asked for, that this thread is in a call of which
/// only the name is known. A call within another is part of it, and gets `None`.
pub fn enter(name: &'static CStr) -> Option<InCall> {
    take_slot_if_new();
    Some(Ready::now()?.enter(name, 0))
}

/// Ends the call that this thread is in, if there is one, in place of its [`InCall`].
#[inline(never)]
pub fn end_call() {
    if is_in_call() && take_last_step(own_slot::get()) {
        own_slot::get().heed_flags();
    }
}

/// The same for a call that a `longjmp` may be about to leave. A signal handler may call it.
#[cfg(target_os = "linux")]
pub fn abandon_call() {
    if is_in_call() {
        own_slot::get().abandon_call();
    }
}

pub fn is_in_call() -> bool {
    !ptr::eq(own_slot::get(), &NO_SLOT) && Ready::now().is_none()
}

/// Returns whether this thread had no slot, and has one now.
pub fn take_slot_if_new() -> bool {
    ptr::eq(own_slot::get(), &NO_SLOT) && take_slot()
}

/// This thread has its slot and is in no call.
pub struct Ready {
    slot: &'static Slot,
    steps: usize,
}

impl Ready {
    #[inline(always)]
    pub fn now() -> Option<Self> {
        let slot = own_slot::get();
        let steps = slot.steps.load(Relaxed);
        steps.is_multiple_of(2).then_some(Self { slot, steps })
    }

    /// Says that the call will be no GPU work.
    #[cfg(target_os = "linux")]
    #[inline(always)]
    pub fn expect_no_progress(&self) {
        self.slot.idle_steps.store(self.slot.idle_steps.load(Relaxed).wrapping_add(2), Release);
    }

    /// `frame` is where `stack` finds the arguments and the caller, or zero.
    #[inline(always)]
    pub fn enter(self, name: &'static CStr, frame: usize) -> InCall {
        self.slot.name_at(self.steps).store(name.as_ptr().cast_mut(), Relaxed);
        self.slot.frame.store(frame, Relaxed);
        self.slot.step();
        InCall(self.slot)
    }
}

#[cfg(target_os = "linux")]
impl InCall {
    /// Takes [`Ready::expect_no_progress`] back.
    #[inline(always)]
    pub fn was_progress(&self) {
        self.0.idle_steps.store(self.0.idle_steps.load(Relaxed).wrapping_sub(2), Release);
    }

    pub fn observe(&self) -> Option<slots::ObservedCall> {
        self.0.current_call()
    }

    /// Ends the call, and passes its result on. So the usual way out keeps no copy of that.
    #[inline(always)]
    pub fn finish(self, result: usize) -> usize {
        #[cold]
        #[inline(never)]
        fn flagged(slot: &Slot, result: usize) -> usize {
            slot.heed_flags();
            std::hint::black_box(result)
        }
        let slot = std::mem::ManuallyDrop::new(self).0;
        if take_last_step(slot) { flagged(slot, result) } else { result }
    }
}

impl Drop for InCall {
    /// It finds the slot afresh, so that a hook has one register less to save for an exception.
    #[inline(always)]
    fn drop(&mut self) {
        end_call();
    }
}

/// Returns whether the slot has a flag set.
#[inline(always)]
fn take_last_step(slot: &Slot) -> bool {
    slot.step();
    compiler_fence(SeqCst);
    slot.flags.load(Acquire) != 0
}

#[cold]
fn take_slot() -> bool {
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
        own_slot::set(slot);
        if watchdog::limit().is_some() {
            watchdog::start();
        }
        Some(())
    };
    fork::postponed(|| contain(take)).flatten().is_some()
}

fn set_up() -> Option<libc::pthread_key_t> {
    unsafe extern "C" fn thread_ending(slot: *mut c_void) {
        // SAFETY: the key's values are leaked slots.
        let slot = unsafe { &*slot.cast::<Slot>() };
        own_slot::set(&NO_SLOT);
        slot.give_back();
    }
    /// The parent's threads are gone. The child's first call starts everything afresh.
    extern "C" fn in_child() {
        own_slot::get().release();
        own_slot::set(&NO_SLOT);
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
