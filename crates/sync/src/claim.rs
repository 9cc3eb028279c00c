//! Work that one thread does while others wait for it. A wait that would deadlock is refused.

use crate::sync::{ThreadId, this_thread};

/// Which thread waits for which, across every map and queue. It never holds a cycle, and a thread
/// has at most one edge. Its lock is taken after any other, and only once some thread has to wait.
#[cfg(not(loom))]
static WAITS: crate::sync::PerProcess<Vec<Edge>> = crate::sync::PerProcess::new();
#[cfg(loom)]
loom::lazy_static! {
    static ref WAITS: crate::sync::Monitor<Vec<Edge>> = crate::sync::Monitor::new(Vec::new());
}

struct Edge {
    waiter: ThreadId,
    owner: ThreadId,
}

/// The owner of a claim is this thread, or waits for it.
pub struct Cycle;

/// A thread's claim to a piece of work. It lives under the lock that its waiters sleep on.
pub struct Claim {
    owner: ThreadId,
    waiters: Vec<ThreadId>,
}

impl Claim {
    pub fn for_this_thread() -> Self {
        Self { owner: this_thread(), waiters: Vec::new() }
    }

    pub fn is_mine(&self) -> bool {
        self.owner == this_thread()
    }

    /// Records that this thread will do nothing but wait until the claim is dropped.
    pub fn add_waiter(&mut self) -> Result<(), Cycle> {
        let waiter = this_thread();
        if self.waiters.contains(&waiter) {
            return Ok(());
        }
        let mut waits = WAITS.lock();
        let awaited_by = |thread: &ThreadId| {
            waits.iter().find(|edge| edge.waiter == *thread).map(|edge| edge.owner)
        };
        if std::iter::successors(Some(self.owner), awaited_by).any(|thread| thread == waiter) {
            return Err(Cycle);
        }
        waits.push(Edge { waiter, owner: self.owner });
        self.waiters.push(waiter);
        Ok(())
    }
}

/// The owner removes the edges, rather than each waiter as it wakes. Otherwise the owner could
/// start to wait for a former waiter whose edge was still there, and be refused for a false cycle.
impl Drop for Claim {
    fn drop(&mut self) {
        if !self.waiters.is_empty() {
            WAITS.lock().retain(|edge| !self.waiters.contains(&edge.waiter));
        }
    }
}
