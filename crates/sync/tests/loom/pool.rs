//! The pool drops its lock to place a marker and to ask about one. Whatever happens meanwhile, a
//! block goes to one taker, and to another stream only once its own has reached the free.
//!
//! Each model has two threads, since loom lets two that spin on a lock take turns for ever.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gpushim_sync::pool::{self, Home, Pending, Pool, StreamKey};

use super::{explore, spawn};

const HOME: Home = Home { place: 0, device: 0, pool: 0 };
const FREEING: StreamKey = (1, 0);
const TAKING: StreamKey = (2, 0);
const SIZE: usize = 4096;
/// A block's address is the count of its stream's work that must have finished before its reuse.
const FIRST: usize = 1;
const SECOND: usize = 2;

#[derive(Default)]
struct Gpu {
    queued: AtomicUsize,
    finished: AtomicUsize,
}

#[derive(Clone)]
struct Marker(Arc<Gpu>, usize, Arc<AtomicBool>);

impl pool::Marker for Marker {
    fn has_passed(&self) -> bool {
        self.0.finished.load(SeqCst) >= self.1
    }

    fn discard(&self) {
        self.2.store(true, SeqCst);
    }
}

#[derive(Default)]
struct World {
    pool: Pool<Marker>,
    gpu: Arc<Gpu>,
    is_discarded: Arc<AtomicBool>,
}

impl World {
    /// The first block is freed and pending, and a miss has asked for a marker.
    fn new() -> Arc<Self> {
        let world = Self::default();
        for (stream, block) in [(FREEING, FIRST), (TAKING, SECOND)] {
            world.pool.open(stream, HOME);
            world.pool.add(HOME, block, SIZE, SIZE);
        }
        world.free(FIRST);
        assert_eq!(world.take(), None);
        Arc::new(world)
    }

    fn mark(&self) -> Option<Marker> {
        Some(Marker(self.gpu.clone(), self.gpu.queued.load(SeqCst), self.is_discarded.clone()))
    }

    fn free(&self, block: usize) {
        self.gpu.queued.store(block, SeqCst);
        self.pool.free(FREEING, block, || self.mark()).unwrap();
    }

    fn finish(&self) {
        self.gpu.finished.fetch_max(self.gpu.queued.load(SeqCst), SeqCst);
    }

    fn take(&self) -> Option<usize> {
        let block = self.pool.take_other(TAKING, SIZE, None).ok()?;
        assert!(self.gpu.finished.load(SeqCst) >= block, "block {block} was handed out early");
        Some(block)
    }

    /// Checks that the blocks which are not among `taken` come out, once the device is idle.
    fn expect_each_once(&self, taken: impl IntoIterator<Item = Option<usize>>) {
        self.finish();
        self.pool.place_finished(HOME.place, self.pool.now());
        let rest = std::iter::from_fn(|| self.take());
        let mut all: Vec<_> = taken.into_iter().flatten().chain(rest).collect();
        all.sort_unstable();
        assert_eq!(all, [FIRST, SECOND]);
    }
}

#[test]
fn a_wait_covers_no_free_that_came_after_it_began() {
    explore(|| {
        let world = World::new();
        let freeing = spawn(&world, |world| world.free(SECOND));
        let began = world.pool.now();
        world.finish();
        world.pool.stream_finished(FREEING, began);
        let taken = [world.take(), world.take()];
        freeing.join().unwrap();
        assert_eq!(taken[0], Some(FIRST));
        world.expect_each_once(taken);
    });
}

#[test]
fn two_takers_and_a_marker_that_is_being_placed_share_no_block() {
    explore(|| {
        let world = World::new();
        let taker = spawn(&world, |world| world.take());
        world.free(SECOND);
        world.finish();
        let taken = world.take();
        world.expect_each_once([taken, taker.join().unwrap()]);
    });
}

#[test]
fn a_trim_and_a_taker_share_no_block() {
    explore(|| {
        let world = World::new();
        let taker = spawn(&world, |world| world.take());
        world.free(SECOND);
        world.finish();
        world.pool.poll_markers();
        let trimmed = world.pool.trim(|_| true, 0, Pending::Keep);
        let trimmed = trimmed.iter().map(|block| Some(block.address));
        world.expect_each_once(trimmed.chain([taker.join().unwrap()]));
    });
}

#[test]
fn a_stream_that_ends_gives_up_its_old_marker_and_loses_no_block() {
    explore(|| {
        let world = World::new();
        world.free(SECOND);
        let taker = spawn(&world, |world| world.take());
        world.pool.close(FREEING, || world.mark());
        assert!(world.is_discarded.load(SeqCst));
        world.finish();
        let taken = [taker.join().unwrap(), world.take()];
        assert!(taken[1].is_some(), "the last marker covers both blocks");
        world.expect_each_once(taken);
    });
}
