//! Which call each thread is in. A call reads no clock and takes no lock: it counts itself in its
//! thread's slot, and a count that stands still is a call that lasts.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence};
use std::time::Duration;
use std::{iter, ptr, thread};

use super::watchdog;
use gpushim_host::system;
use gpushim_host::{contain, fork, keep};

const HISTORY: usize = 32;
const NAP: Duration = Duration::from_millis(1);

/// Written by the thread that has taken it. Never freed, but taken again once that thread ends.
#[repr(align(64))]
pub(super) struct Slot {
    /// How many calls have begun, plus how many have ended: odd during a call.
    steps: AtomicUsize,
    names: [AtomicPtr<c_char>; HISTORY],
    frame: AtomicUsize,
    /// The watchdog is reading this thread's stack, so the call must not be left yet.
    held: AtomicBool,
    taken: AtomicBool,
    pthread: AtomicUsize,
    thread_id: AtomicU64,
    next: AtomicPtr<Slot>,
}

static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());

/// The slot of a thread that has none. It is for ever in a call, so one test finds both cases.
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
            self.0.wait_until_let_go();
        }
    }
}

impl Slot {
    const fn new(steps: usize) -> Self {
        Self {
            steps: AtomicUsize::new(steps),
            names: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            frame: AtomicUsize::new(0),
            held: AtomicBool::new(false),
            taken: AtomicBool::new(true),
            pthread: AtomicUsize::new(0),
            thread_id: AtomicU64::new(0),
            next: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// With one writer, this needs no locked instruction.
    #[inline(always)]
    fn step(&self) {
        self.steps.store(self.steps.load(Relaxed).wrapping_add(1), Release);
    }

    #[inline(always)]
    fn name_at(&self, steps: usize) -> &AtomicPtr<c_char> {
        &self.names[steps / 2 % HISTORY]
    }

    fn read_name(&self, steps: usize) -> Option<&'static CStr> {
        let name = self.name_at(steps).load(Relaxed);
        // SAFETY: only static C strings are stored there.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })
    }

    #[cold]
    #[inline(never)]
    fn wait_until_let_go(&self) {
        contain(|| {
            while self.held.load(Acquire) {
                thread::sleep(NAP);
            }
        });
    }
}

/// A call that a thread was in when we looked.
#[derive(Clone, Copy)]
pub struct Sighting {
    slot: &'static Slot,
    steps: usize,
    pub name: &'static CStr,
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "only Linux reads the stack"))]
    pub frame: usize,
    pub pthread: usize,
    pub thread_id: u64,
}

impl Sighting {
    /// The same for each sighting of this call, and for no other.
    pub fn key(&self) -> (usize, usize) {
        (ptr::from_ref(self.slot).addr(), self.steps)
    }

    pub fn goes_on(&self) -> bool {
        self.slot.steps.load(SeqCst) == self.steps
    }

    /// The thread's calls before this one, the latest first.
    pub fn earlier(&self) -> impl Iterator<Item = &'static CStr> {
        (1..HISTORY).map_while(|back| self.slot.read_name(self.steps.checked_sub(2 * back)?))
    }

    /// Runs `inspect` if the call goes on. Should it return meanwhile, its thread waits for us.
    pub fn while_held<T>(&self, inspect: impl FnOnce() -> T) -> Option<T> {
        self.slot.held.store(true, SeqCst);
        // A call cannot afford a fence. The nap stands in for it: a thread that did not see the
        // flag had ended its call before, and that store has long reached us.
        thread::sleep(NAP);
        let findings = self.goes_on().then(|| contain(inspect)).flatten();
        self.slot.held.store(false, Release);
        findings
    }
}

fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: a link is null or a leaked slot.
    let follow = |link: &AtomicPtr<Slot>| unsafe { link.load(Acquire).as_ref() };
    iter::successors(follow(&SLOTS), move |slot| follow(&slot.next))
}

pub(super) fn in_flight() -> impl Iterator<Item = Sighting> {
    slots().filter_map(|slot| {
        let steps = Some(slot.steps.load(Acquire)).filter(|steps| steps % 2 == 1)?;
        Some(Sighting {
            slot,
            steps,
            name: slot.read_name(steps)?,
            frame: slot.frame.load(Relaxed),
            pthread: slot.pthread.load(Relaxed),
            thread_id: slot.thread_id.load(Relaxed),
        })
    })
}

#[cold]
fn take_slot() {
    // A Rust destructor would be registered under the loader's lock. A key's is not.
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let take = || {
        let key = (*KEY.get_or_init(set_up))?;
        let slot = slots().find(|slot| !slot.taken.swap(true, Acquire)).unwrap_or_else(add_slot);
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

fn add_slot() -> &'static Slot {
    let slot: &Slot = keep(Box::new(Slot::new(0)));
    _ = SLOTS.fetch_update(Release, Acquire, |first| {
        slot.next.store(first, Relaxed);
        Some(ptr::from_ref(slot).cast_mut())
    });
    slot
}

fn set_up() -> Option<libc::pthread_key_t> {
    unsafe extern "C" fn thread_ending(slot: *mut c_void) {
        // SAFETY: the key's values are leaked slots.
        let slot = unsafe { &*slot.cast::<Slot>() };
        OWN.set(&NO_SLOT);
        slot.steps.store(slot.steps.load(Relaxed).next_multiple_of(2), Release);
        slot.names.iter().for_each(|name| name.store(ptr::null_mut(), Relaxed));
        slot.taken.store(false, Release);
    }
    /// The parent's threads are gone. The child's first call starts everything afresh.
    extern "C" fn in_child() {
        OWN.replace(&NO_SLOT).held.store(false, Relaxed);
        SLOTS.store(ptr::null_mut(), Relaxed);
        watchdog::reset_in_child();
    }

    let mut key = 0;
    // SAFETY: both are plain functions of a library that is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
        (libc::pthread_key_create(&mut key, Some(thread_ending)) == 0).then_some(key)
    }
}
