//! A recursive lock that neither a fork nor the GIL can turn into a deadlock.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libc::{FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAKE, c_int};

use gpushim_host::contain;
use gpushim_host::python::Python;

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

const NOBODY: usize = 0;

pub struct Lock {
    state: AtomicU32,
    /// A thread only ever compares this with itself, so it needs no ordering.
    owner: AtomicUsize,
}

/// Releases the lock when dropped, by a C++ exception too.
pub struct Guard<'a>(&'a Lock);

impl Lock {
    pub const fn new() -> Self {
        Self { state: AtomicU32::new(FREE), owner: AtomicUsize::new(NOBODY) }
    }

    /// Gives no guard to a thread that has one already.
    #[inline]
    pub fn enter(&self) -> Option<Guard<'_>> {
        let thread = this_thread();
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            if self.owner.load(Relaxed) == thread {
                return None;
            }
            self.wait();
        }
        self.owner.store(thread, Relaxed);
        Some(Guard(self))
    }

    /// The holder may need the GIL, to record an allocation's traceback. We take the GIL back
    /// before the lock, because a daemon thread that asks for it during exit never returns.
    #[cold]
    fn wait(&self) {
        let gil = Python::found().and_then(Python::gil);
        while self.state.swap(AWAITED, Acquire) != FREE {
            let sleep = || self.futex(FUTEX_WAIT, AWAITED);
            match gil {
                Some(gil) => gil.released_during(sleep),
                None => sleep(),
            }
        }
    }

    /// For a forked child, in which no other thread can still hold the lock. Taking the lock before
    /// the fork would deadlock instead, because Python forks with the GIL held.
    pub fn forget_other_threads(&self) {
        if self.owner.load(Relaxed) != this_thread() {
            self.owner.store(NOBODY, Relaxed);
            self.state.store(FREE, Relaxed);
        }
    }

    #[cold]
    fn futex(&self, operation: c_int, value: u32) {
        let (word, no_timeout) = (self.state.as_ptr(), ptr::null::<libc::timespec>());
        // SAFETY: the word outlives the call, and both operations only read it.
        contain(|| unsafe {
            libc::syscall(libc::SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value, no_timeout)
        });
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.owner.store(NOBODY, Relaxed);
        if self.0.state.swap(FREE, Release) == AWAITED {
            // Wake every waiter. If we woke one and it then blocked on the GIL, the rest would
            // sleep on.
            self.0.futex(FUTEX_WAKE, i32::MAX as u32);
        }
    }
}

/// Unlike a thread id, this stays the same across a fork.
fn this_thread() -> usize {
    // SAFETY: pthread_self has no preconditions.
    unsafe { libc::pthread_self() as usize }
}
