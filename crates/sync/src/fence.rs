//! A wait for all the work that has been committed so far, on any number of streams.

use std::ops::Deref;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use crate::sync::{Arc, Monitor, const_unless_loom};

/// Below this many pieces, `add` does not look for finished ones. Under loom, few enough to reach.
const FIRST_SWEEP: usize = if cfg!(loom) { 2 } else { 8 };

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// A piece of committed work, such as a recorded event or a command buffer. Drop releases it.
///
/// The methods run with no lock held, on several threads at once, and again after the work has
/// finished. Work that has failed counts as finished.
pub trait Work: Send + Sync {
    /// How the work can fail. It is cloned and dropped under a lock, so it should be plain data.
    type Error: Clone;

    /// The result, if the work has finished. Must not block.
    fn poll(&self) -> Poll<Result<(), Self::Error>>;

    /// Blocks until the work has finished.
    fn wait(&self) -> Result<(), Self::Error>;

    /// Blocks until the work has finished or `deadline` has passed. The default polls, because
    /// CUDA's and HIP's events and Metal's command buffers have no timed wait.
    fn wait_until(&self, deadline: Instant) -> Poll<Result<(), Self::Error>> {
        let mut pause = FIRST_PAUSE;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let status = self.poll();
            if status.is_ready() || left.is_zero() {
                return status;
            }
            thread::sleep(pause.min(left));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// Why a wait on a [`Fence`] did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WaitError<E> {
    /// Some work is still running. Nothing is forgotten, so the wait can be repeated.
    #[error("the work did not finish in time")]
    TimedOut,
    /// All the work has finished, and some of it failed.
    #[error("the work failed: {0}")]
    Failed(E),
}

/// A place in the order in which work was added to one fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mark(u64);

/// Committed work that may still be running. Dropping the fence releases it without waiting.
pub struct Fence<W: Work> {
    state: Monitor<State<W>>,
    releases_in_order: bool,
}

struct State<W: Work> {
    /// By mark. A piece stays until it is known to have finished, so that every waiter sees it.
    pieces: Vec<Piece<W>>,
    last: Mark,
    /// Twice the pieces left by the last release, so that `add` polls a constant number on average.
    sweep_at: usize,
    unreported: Option<Failures<W::Error>>,
}

/// Shared, so that a waiter can use the work outside the lock while another thread releases it.
type Piece<W> = (Mark, Arc<W>);

/// Failures among released work. Only one error is kept, so that failing work leaves memory flat.
struct Failures<E> {
    error: E,
    first: Mark,
    last: Mark,
}

impl<W: Work> Fence<W> {
    const_unless_loom! {
        /// A fence that releases finished work, whatever is still running before it.
        pub fn new() -> Self {
            Self::releasing(false)
        }
    }

    const_unless_loom! {
        /// A fence for one queue, which releases work only when all before it has finished too.
        /// Once a piece has left [`Fence::unreleased`], nothing before it is left to wait for.
        pub fn in_order() -> Self {
            Self::releasing(true)
        }
    }

    const_unless_loom! {
        fn releasing(in_order: bool) -> Self {
            let state = State {
                pieces: Vec::new(),
                last: Mark(0),
                sweep_at: FIRST_SWEEP,
                unreported: None,
            };
            Self { state: Monitor::new(state), releases_in_order: in_order }
        }
    }

    /// Adds work that has been committed, and now and then releases what has finished.
    pub fn add(&self, work: W) {
        let work = Arc::new(work);
        let mut state = self.state.lock();
        state.last.0 += 1;
        let mark = state.last;
        state.pieces.push((mark, work));
        if state.pieces.len() >= state.sweep_at {
            drop(state);
            self.release_finished();
        }
    }

    /// The work that has not been released, in the order in which it was added.
    pub fn unreleased(&self) -> Vec<impl Deref<Target = W> + use<W>> {
        self.state.lock().pieces.iter().map(|(_, work)| work.clone()).collect()
    }

    /// Waits for all the work added before this call, for at most `limit` if there is one.
    ///
    /// A failure is reported by every wait that covers it, until one of those has returned it.
    pub fn wait(&self, limit: Option<Duration>) -> Result<(), WaitError<W::Error>> {
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        let state = self.state.lock();
        let (mark, pieces) = (state.last, state.pieces.clone());
        let unreported = state.unreported.as_ref();
        let mut outcome = unreported.map_or(Ok(()), |failures| Err(failures.error.clone()));
        drop(state);

        for (_, work) in pieces {
            let status = match deadline {
                Some(deadline) => work.wait_until(deadline),
                None => Poll::Ready(work.wait()),
            };
            let Poll::Ready(result) = status else {
                self.release_finished();
                return Err(WaitError::TimedOut);
            };
            outcome = outcome.and(result);
        }

        let released = self.state.lock().take_through(mark);
        drop(released);
        outcome.map_err(WaitError::Failed)
    }

    /// Releases the work that has finished, and keeps a failure for the next wait. Never waits.
    pub fn release_finished(&self) {
        // These copies outlive the lock below, so no work is dropped under it.
        let pieces = self.state.lock().pieces.clone();
        let mut finished = Vec::new();
        for (mark, work) in &pieces {
            match work.poll() {
                Poll::Ready(result) => finished.push((*mark, result)),
                Poll::Pending if self.releases_in_order => break,
                Poll::Pending => {}
            }
        }
        self.state.lock().forget(&finished);
    }
}

impl<W: Work> Default for Fence<W> {
    fn default() -> Self {
        Self::new()
    }
}

impl<W: Work> State<W> {
    fn count_through(&self, mark: Mark) -> usize {
        self.pieces.partition_point(|piece| piece.0 <= mark)
    }

    /// Takes out what a wait has covered, failures included.
    fn take_through(&mut self, mark: Mark) -> Vec<Piece<W>> {
        self.unreported.take_if(|failures| failures.last <= mark);
        let covered = self.pieces.drain(..self.count_through(mark)).collect();
        self.plan_sweep();
        covered
    }

    /// Removes finished pieces. If another thread has removed one first, it has dealt with the
    /// failure.
    fn forget(&mut self, finished: &[(Mark, Result<(), W::Error>)]) {
        self.pieces.retain(|&(mark, _)| {
            let Ok(position) = finished.binary_search_by_key(&mark, |piece| piece.0) else {
                return true;
            };
            if let Err(error) = &finished[position].1 {
                let new = || Failures { error: error.clone(), first: mark, last: mark };
                let failures = self.unreported.get_or_insert_with(new);
                if mark < failures.first {
                    (failures.first, failures.error) = (mark, error.clone());
                }
                failures.last = failures.last.max(mark);
            }
            false
        });
        self.plan_sweep();
    }

    fn plan_sweep(&mut self) {
        self.sweep_at = FIRST_SWEEP.max(self.pieces.len() * 2);
    }
}
