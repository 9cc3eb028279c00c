//! The blocks that one stream has freed.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::sizes::{self, bin_of};

/// How many of a bin's blocks are looked at. If none of those fits, a new block goes a bin higher.
const DEPTH: usize = 8;

#[derive(Clone, Copy)]
pub struct Idle {
    /// Its key in the books.
    pub block: usize,
    pub size: usize,
    /// The pool's count of frees, just after this one.
    pub number: u64,
}

/// A lane has one marker at most. One that was moved on at every free would never be reached by a
/// stream that is never idle.
pub enum Marking<M> {
    Unwanted,
    /// The stream's next free places one. Placing it for another thread's stream could deadlock.
    Wanted,
    /// That free is doing so now, without the lock.
    Placing(u64),
    /// It stands behind the frees up to that number.
    Placed(M, u64),
}

pub struct Lane<M> {
    /// Whose blocks these are.
    pub heap: usize,
    /// Where the stream is. That is the heap's place, unless a block was freed on another device.
    pub place: usize,
    /// The stream has reached each free up to this number, so those blocks are anyone's.
    pub done: u64,
    pub marking: Marking<M>,
    /// Whether another stream has taken a block from it by a marker, since its own last miss.
    pub has_lent: bool,
    latest: u64,
    count: usize,
    /// In each, the oldest first.
    bins: Vec<VecDeque<Idle>>,
}

impl<M> Lane<M> {
    pub fn new(heap: usize, place: usize) -> Self {
        let (marking, bins) = (Marking::Unwanted, Vec::new());
        Self { heap, place, done: 0, marking, has_lent: false, latest: 0, count: 0, bins }
    }

    /// Whether its stream may have yet to reach a free, whatever has become of that block.
    pub fn may_be_behind(&self) -> bool {
        self.latest > self.done
    }

    pub fn has_pending(&self) -> bool {
        self.count != 0 && self.may_be_behind()
    }

    /// Whether there is nothing left to learn of its stream.
    pub fn is_settled(&self) -> bool {
        !self.has_pending() && matches!(self.marking, Marking::Unwanted | Marking::Wanted)
    }

    pub fn reached(&mut self, number: u64) {
        self.done = self.done.max(number);
    }

    pub fn want_marker(&mut self) {
        if self.has_pending() && matches!(self.marking, Marking::Unwanted) {
            self.marking = Marking::Wanted;
        }
    }

    pub fn push(&mut self, block: Idle) {
        self.push_to(bin_of(block.size), block);
    }

    #[inline(always)]
    pub fn push_to(&mut self, bin: usize, block: Idle) {
        if bin >= self.bins.len() {
            self.add_bins(bin);
        }
        self.bins[bin].push_back(block);
        self.latest = block.number;
        self.count += 1;
    }

    #[cold]
    fn add_bins(&mut self, last: usize) {
        self.bins.resize_with(last + 1, VecDeque::new);
    }

    /// For its own stream, whose order makes each block safe.
    #[inline(always)]
    pub fn take_newest(&mut self, request: usize) -> Option<Idle> {
        let least = sizes::exact(request);
        let block = match self.bins.get_mut(bin_of(least))?.pop_back_if(|block| block.size >= least)
        {
            Some(block) => block,
            None => self.search_newest(sizes::serving(request))?,
        };
        self.count -= 1;
        Some(block)
    }

    #[inline(never)]
    fn search_newest(&mut self, sizes: RangeInclusive<usize>) -> Option<Idle> {
        for bin in self.bins_of(&sizes).filter(|bin| !bin.is_empty()) {
            if let Some(block) = bin.pop_back_if(|block| sizes.contains(&block.size)) {
                return Some(block);
            }
            let mut deeper = (bin.len().saturating_sub(DEPTH)..bin.len() - 1).rev();
            if let Some(at) = deeper.find(|&at| sizes.contains(&bin[at].size)) {
                return bin.remove(at);
            }
        }
        None
    }

    /// For another stream.
    pub fn take_safe(&mut self, sizes: &RangeInclusive<usize>) -> Option<Idle> {
        let done = self.done;
        let serves = |block: &Idle| block.number <= done && sizes.contains(&block.size);
        let mut bins = self.bins_of(sizes);
        let block = bins.find_map(|bin| bin.remove(bin.iter().take(DEPTH).position(serves)?))?;
        self.count -= 1;
        Some(block)
    }

    pub fn has_any_of(&mut self, sizes: &RangeInclusive<usize>) -> bool {
        let mut newest = self.bins_of(sizes).flat_map(|bin| bin.iter().rev().take(DEPTH));
        newest.any(|block| sizes.contains(&block.size))
    }

    fn bins_of(
        &mut self,
        sizes: &RangeInclusive<usize>,
    ) -> std::slice::IterMut<'_, VecDeque<Idle>> {
        let end = self.bins.len().min(bin_of(*sizes.end()) + 1);
        self.bins[bin_of(*sizes.start()).min(end)..end].iter_mut()
    }

    /// The number and the bin of its oldest block.
    pub fn oldest(&self) -> Option<(u64, usize)> {
        let bins = self.bins.iter().take(if self.count == 0 { 0 } else { usize::MAX });
        bins.enumerate().filter_map(|(at, bin)| Some((bin.front()?.number, at))).min()
    }

    pub fn take_oldest_of(&mut self, bin: usize) -> Option<Idle> {
        self.bins[bin].pop_front().inspect(|_| self.count -= 1)
    }

    pub fn into_blocks(self) -> impl Iterator<Item = Idle> {
        self.bins.into_iter().flatten()
    }
}
