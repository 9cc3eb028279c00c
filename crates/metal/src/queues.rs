//! The buffers that have been committed on each queue, and may still be running.
//!
//! A buffer gets its place in the queue when it is enqueued: by `commit`, unless the program has
//! called `enqueue` first. A wait on a buffer covers the buffers that are ahead of it and were
//! committed before it. It must not cover later ones, which may depend on what the program does
//! after the wait.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Poll;
use std::{mem, process};

use gpushim_sync::{Fence, Work};

use crate::CommandBuffer;
use crate::objc::Object;
use gpushim_host::fork::Shared;

pub struct Queue {
    committed: Fence<Committed>,
    places: Shared<Places>,
}

#[derive(Default)]
struct Places {
    taken: u64,
    /// The place of each buffer that is enqueued and not yet committed.
    reserved: BTreeMap<Object, u64>,
}

impl Places {
    fn of(&mut self, buffer: &CommandBuffer) -> u64 {
        self.taken += 1;
        *self.reserved.entry(buffer.object()).or_insert(self.taken)
    }
}

pub struct Committed {
    buffer: CommandBuffer,
    place: u64,
}

/// The program learns of a buffer's failure from the buffer, as it would without us.
impl Work for Committed {
    type Error = ();

    fn poll(&self) -> Poll<Result<(), ()>> {
        self.buffer.poll().map(|_| Ok(()))
    }

    fn wait(&self) -> Result<(), ()> {
        self.buffer.wait().or(Ok(()))
    }
}

struct Queues {
    pid: u32,
    by_address: BTreeMap<Object, Arc<Queue>>,
}

static QUEUES: Shared<Queues> = Shared::new(Queues { pid: 0, by_address: BTreeMap::new() });

impl Queue {
    /// The record of an `MTLCommandQueue`. Its buffers keep it alive, so a record that is left over
    /// from another queue at that address is empty.
    pub fn at(address: Object) -> Arc<Self> {
        let (queue, is_new) = QUEUES.with(|queues| {
            // A forked child has no GPU to finish its parent's work, and may not release it.
            if mem::replace(&mut queues.pid, process::id()) != queues.pid {
                mem::forget(mem::take(&mut queues.by_address));
            }
            let is_new = !queues.by_address.contains_key(&address);
            let new =
                || Self { committed: Fence::in_order(), places: Shared::new(Places::default()) };
            (queues.by_address.entry(address).or_insert_with(|| Arc::new(new())).clone(), is_new)
        });
        if is_new {
            Self::forget_idle();
        }
        queue
    }

    /// Releases finished buffers. A buffer keeps its queue alive, so we would otherwise leak every
    /// queue that the program has finished with.
    fn forget_idle() {
        let all: Vec<_> = QUEUES.with(|queues| queues.by_address.values().cloned().collect());
        // Outside the lock, because releasing a buffer can run the program's code.
        all.into_iter().for_each(|queue| queue.release_finished());
        let in_use = |queue: &Arc<Self>| {
            Arc::strong_count(queue) > 1
                || !queue.committed.unreleased().is_empty()
                || queue.places.with(|places| !places.reserved.is_empty())
        };
        QUEUES.with(|queues| queues.by_address.retain(|_, queue| in_use(queue)));
    }

    pub fn enqueuing(&self, buffer: &CommandBuffer) {
        self.places.with(|places| places.of(buffer));
    }

    pub fn committing(&self, buffer: CommandBuffer) {
        let place = self.places.with(|places| places.of(&buffer));
        self.committed.add(Committed { buffer, place });
    }

    /// The place is given up only now, because Metal's `commit` may itself have called `enqueue`.
    pub fn committed(&self, buffer: &CommandBuffer) {
        self.places.with(|places| places.reserved.remove(&buffer.object()));
        self.release_finished();
    }

    /// What a wait on `buffer` covers and has not finished.
    pub fn running_ahead_of(&self, buffer: &CommandBuffer) -> Vec<impl Deref<Target = Committed>> {
        let mut earlier = self.committed.unreleased();
        let position = earlier.iter().rposition(|other| other.buffer.object() == buffer.object());
        let place = position.map_or(0, |position| earlier[position].place);
        earlier.truncate(position.unwrap_or(0));
        earlier.retain(|other| other.place < place && other.poll().is_pending());
        earlier
    }

    pub fn release_finished(&self) {
        self.committed.release_finished();
    }
}
