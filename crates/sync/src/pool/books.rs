//! All that a pool knows. Nothing here locks, waits or calls a vendor.

use std::mem;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::lane::{Idle, Lane, Marking};
use super::lanes::{Lanes, StreamKey};
use super::sizes;

/// Where a stream's blocks lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Home {
    /// A device or a context. A block is only ever reused in its own.
    pub place: usize,
    /// The device's number.
    pub device: i32,
    /// The vendor's pool that this one stands in for.
    pub pool: usize,
}

/// In bytes. Each peak is since it was last reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Usage {
    /// What the live blocks were asked to hold.
    pub used: usize,
    pub used_peak: usize,
    /// All that has been taken from the vendor.
    pub reserved: usize,
    pub reserved_peak: usize,
    /// The part of that which is in no live block.
    pub idle: usize,
}

/// A block that is off the books, on its way to the vendor.
#[derive(Clone, Copy, Debug)]
pub struct Retired {
    /// Its address.
    pub address: usize,
    /// Where it lies.
    pub home: Home,
    size: usize,
    /// Zero for one that was idle.
    request: usize,
    /// That of its free, if its stream may not have reached it.
    number: u64,
}

/// Which idle blocks may go back to the vendor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pending {
    /// Only those whose stream has reached the free.
    Keep,
    /// Also those that were freed on their own device. The vendor's free must wait for that device.
    All,
}

pub struct Heap {
    pub home: Home,
    pub usage: Usage,
    /// The most that has been used since the last trim. It bounds what is kept.
    pub demand: usize,
}

struct Block {
    /// That of its size.
    bin: usize,
    address: usize,
    heap: usize,
    size: usize,
    /// Zero while it is idle.
    request: usize,
}

pub enum Freed {
    Kept,
    /// The lane wants a marker behind the free of this number, and is now `Placing` it.
    WantsMarker(u64),
    NotOurs,
    Twice,
    UnknownStream,
}

pub struct Books<M> {
    /// How many frees there have been.
    pub clock: u64,
    pub heaps: Vec<Heap>,
    pub lanes: Lanes<M>,
    blocks: Slab<Block>,
    /// Each block's place in `blocks`.
    by_address: FxHashMap<usize, usize>,
}

impl<M> Default for Books<M> {
    fn default() -> Self {
        let (heaps, lanes, blocks, by_address) = Default::default();
        Self { clock: 0, heaps, lanes, blocks, by_address }
    }
}

impl<M> Books<M> {
    pub fn open(&mut self, stream: StreamKey, home: Home) {
        let heap = self.heap_at(home);
        self.lanes.add(stream, Lane::new(heap, home.place));
    }

    fn heap_at(&mut self, home: Home) -> usize {
        self.heaps.iter().position(|heap| heap.home == home).unwrap_or_else(|| {
            self.heaps.push(Heap { home, usage: Usage::default(), demand: 0 });
            self.heaps.len() - 1
        })
    }

    #[inline(always)]
    pub fn take_own(&mut self, stream: StreamKey, request: usize) -> Option<usize> {
        let idle = self.lanes.of(stream)?.take_newest(request)?;
        self.hand_out(idle, request)
    }

    /// `by_marker` says that only a marker has made one safe. That lane will then soon need another.
    pub fn take_safe(&mut self, heap: usize, request: usize, by_marker: bool) -> Option<usize> {
        let sizes = sizes::serving(request);
        let take = |lane: &mut Lane<M>| {
            let idle = (lane.heap == heap).then(|| lane.take_safe(&sizes))??;
            lane.has_lent |= by_marker;
            if by_marker && matches!(lane.marking, Marking::Unwanted) {
                lane.marking = Marking::Wanted;
            }
            Some(idle)
        };
        let idle = self.lanes.all().find_map(take)?;
        self.hand_out(idle, request)
    }

    #[inline(always)]
    fn hand_out(&mut self, idle: Idle, request: usize) -> Option<usize> {
        let block = self.blocks.get_mut(idle.block)?;
        block.request = request;
        let heap = &mut self.heaps[block.heap];
        heap.usage.idle -= idle.size;
        heap.add_use(request);
        Some(block.address)
    }

    /// Enters a block that the vendor has given us. Returns its heap.
    pub fn add(&mut self, home: Home, address: usize, size: usize, request: usize) -> usize {
        let heap = self.heap_at(home);
        self.by_address.insert(
            address,
            self.blocks.insert(Block { bin: sizes::bin_of(size), address, heap, size, request }),
        );
        self.heaps[heap].add_use(request);
        let usage = &mut self.heaps[heap].usage;
        usage.reserved += size;
        usage.reserved_peak = usage.reserved_peak.max(usage.reserved);
        heap
    }

    pub fn restore(&mut self, block: Retired) {
        let Retired { address, home, size, request, number } = block;
        let heap = self.add(home, address, size, request);
        if request == 0 {
            // If it was pending, only a wait for its device can tell when that has ended.
            let mut lane = Lane::new(heap, home.place);
            lane.push(Idle { block: self.by_address[&address], size, number });
            self.lanes.orphans.push(lane);
            self.heaps[heap].usage.idle += size;
        }
    }

    #[inline(always)]
    pub fn free(&mut self, stream: StreamKey, address: usize) -> Freed {
        let Some(&key) = self.by_address.get(&address) else { return Freed::NotOurs };
        let block = &mut self.blocks[key];
        let Some(lane) = self.lanes.of(stream) else { return Freed::UnknownStream };
        if block.request == 0 {
            return Freed::Twice;
        }
        let usage = &mut self.heaps[block.heap].usage;
        usage.used -= mem::take(&mut block.request);
        usage.idle += block.size;
        self.clock += 1;
        let idle = Idle { block: key, size: block.size, number: self.clock };
        if lane.heap != block.heap {
            let (heap, place) = (block.heap, lane.place);
            return self.free_abroad(Lane::new(heap, place), idle);
        }
        lane.push_to(block.bin, idle);
        if !matches!(lane.marking, Marking::Wanted) {
            return Freed::Kept;
        }
        lane.marking = Marking::Placing(idle.number);
        Freed::WantsMarker(idle.number)
    }

    /// The stream is on another device than the block, which gets a lane of its own.
    #[cold]
    fn free_abroad(&mut self, mut lane: Lane<M>, idle: Idle) -> Freed {
        lane.push(idle);
        lane.marking = Marking::Placing(idle.number);
        self.lanes.orphans.push(lane);
        Freed::WantsMarker(idle.number)
    }

    /// Orphans the lane. Returns its old marker, and the number for a new one if it needs one.
    pub fn close(&mut self, stream: StreamKey) -> Option<(Marking<M>, Option<u64>)> {
        let mut lane = self.lanes.remove(stream)?;
        self.clock += 1;
        let number = lane.may_be_behind().then_some(self.clock);
        let old =
            mem::replace(&mut lane.marking, number.map_or(Marking::Unwanted, Marking::Placing));
        self.lanes.orphans.push(lane);
        self.lanes.merge_orphans();
        Some((old, number))
    }

    /// Takes a live block off the books. `Err` if it is idle.
    pub fn disown(&mut self, address: usize) -> Result<Option<Retired>, ()> {
        match self.by_address.get(&address) {
            Some(&key) if self.blocks[key].request == 0 => Err(()),
            key => Ok(key.copied().map(|key| self.retire(key))),
        }
    }

    fn retire(&mut self, key: usize) -> Retired {
        let Block { address, heap, size, request, .. } = self.blocks.remove(key);
        self.by_address.remove(&address);
        let Heap { home, usage, .. } = &mut self.heaps[heap];
        usage.reserved -= size;
        usage.used -= request;
        usage.idle -= if request == 0 { size } else { 0 };
        Retired { address, home: *home, size, request, number: 0 }
    }

    /// Takes idle blocks off the books, the oldest first, until `heap` has at most `keep` reserved.
    pub fn shrink(&mut self, heap: usize, keep: usize, pending: Pending, into: &mut Vec<Retired>) {
        let place = self.heaps[heap].home.place;
        let candidate = |lane: &Lane<M>| {
            let (number, bin) = (lane.heap == heap).then(|| lane.oldest())??;
            let may_be_pending = pending == Pending::All && lane.place == place;
            let is_pending = number > lane.done;
            (!is_pending || may_be_pending).then_some((is_pending, number, bin))
        };
        while self.heaps[heap].usage.reserved > keep {
            let candidates = self.lanes.all().filter_map(|lane| Some((candidate(lane)?, lane)));
            let Some(((is_pending, number, bin), lane)) =
                candidates.min_by_key(|&(order, _)| order)
            else {
                return;
            };
            let idle = lane.take_oldest_of(bin);
            let retired = idle.map(|idle| self.retire(idle.block));
            let number = if is_pending { number } else { 0 };
            into.extend(retired.map(|block| Retired { number, ..block }));
        }
    }

    /// For a place that has ended, with its blocks and after all work of its streams.
    pub fn forget(&mut self, place: usize) {
        let heaps = &mut self.heaps;
        let is_gone = |heap: usize| heaps[heap].home.place == place;
        self.blocks.retain(|_, block| !is_gone(block.heap));
        self.by_address.retain(|_, key| self.blocks.contains(*key));
        self.lanes.retain(|lane| !is_gone(lane.heap));
        for lane in self.lanes.orphans.iter_mut().filter(|lane| lane.place == place) {
            (lane.done, lane.marking) = (self.clock, Marking::Unwanted);
        }
        for heap in heaps.iter_mut().filter(|heap| heap.home.place == place) {
            (heap.usage, heap.demand) = Default::default();
        }
    }
}

impl Heap {
    #[inline(always)]
    fn add_use(&mut self, request: usize) {
        self.usage.used += request;
        if self.usage.used > self.usage.used_peak.min(self.demand) {
            self.raise_peaks();
        }
    }

    #[cold]
    fn raise_peaks(&mut self) {
        self.usage.used_peak = self.usage.used_peak.max(self.usage.used);
        self.demand = self.demand.max(self.usage.used);
    }
}
