//! Every lane, and the way from a stream to its own.

use rustc_hash::FxHashMap;

use super::lane::Lane;

/// Names a stream.
pub type StreamKey = (usize, usize);

pub struct Lanes<M> {
    open: Vec<(StreamKey, Lane<M>)>,
    /// Each stream's place in `open`.
    places: FxHashMap<StreamKey, usize>,
    /// The place that was last asked for, which spares most calls the hashing.
    recent: usize,
    /// Those whose stream takes nothing from them any more.
    pub orphans: Vec<Lane<M>>,
}

impl<M> Default for Lanes<M> {
    fn default() -> Self {
        Self { open: Vec::new(), places: FxHashMap::default(), recent: 0, orphans: Vec::new() }
    }
}

impl<M> Lanes<M> {
    pub fn add(&mut self, stream: StreamKey, lane: Lane<M>) {
        self.places.entry(stream).or_insert_with(|| {
            self.open.push((stream, lane));
            self.open.len() - 1
        });
    }

    #[inline(always)]
    pub fn of(&mut self, stream: StreamKey) -> Option<&mut Lane<M>> {
        if self.open.get(self.recent).is_some_and(|(own, _)| *own == stream) {
            return Some(&mut self.open[self.recent].1);
        }
        self.look_up(stream)
    }

    #[inline(never)]
    fn look_up(&mut self, stream: StreamKey) -> Option<&mut Lane<M>> {
        self.recent = *self.places.get(&stream)?;
        Some(&mut self.open[self.recent].1)
    }

    pub fn remove(&mut self, stream: StreamKey) -> Option<Lane<M>> {
        let place = self.places.remove(&stream)?;
        let (_, lane) = self.open.swap_remove(place);
        self.places.extend(self.open.get(place).map(|&(moved, _)| (moved, place)));
        Some(lane)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Lane<M>) -> bool) {
        self.open.retain(|(_, lane)| is_kept(lane));
        self.places = self.open.iter().enumerate().map(|(at, &(stream, _))| (stream, at)).collect();
        self.orphans.retain(is_kept);
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Lane<M>> {
        self.open.iter_mut().map(|(_, lane)| lane).chain(&mut self.orphans)
    }

    /// Leaves one settled orphan for each heap.
    pub fn merge_orphans(&mut self) {
        const SPARE: u64 = u64::MAX;
        let is_new = |lane: &mut Lane<M>| lane.done != SPARE && lane.is_settled();
        for mut lane in self.orphans.extract_if(.., is_new).collect::<Vec<_>>() {
            let is_its_spare =
                |other: &&mut Lane<M>| (other.heap, other.done) == (lane.heap, SPARE);
            match self.orphans.iter_mut().find(is_its_spare) {
                Some(spare) => lane.into_blocks().for_each(|block| spare.push(block)),
                None => {
                    lane.reached(SPARE);
                    self.orphans.push(lane);
                }
            }
        }
    }
}
