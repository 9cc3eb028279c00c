//! The state that a map shares with its leases.

use super::index::Index;
use super::slot::{Pool, Slot};
use super::{Factory, Key};
use crate::claim::Claim;
use crate::sync::{Arc, Monitor};

/// Kept alive by the map, by each value, and by each call that may run a callback.
pub struct Shared<F: Factory> {
    /// The listed slots. Changed only under the lock.
    pub index: Index<Slot<Entry<F>>>,
    pub state: Monitor<State<F>>,
    pub factory: F,
}

pub struct State<F: Factory> {
    pub slots: Pool<Entry<F>>,
    pub creations: Vec<Creation>,
    pub freed: bool,
}

pub struct Creation {
    pub key: Key,
    pub claim: Claim,
    /// The value will go to its creator alone, and not be listed.
    pub removed: bool,
}

/// What a slot holds.
pub struct Entry<F: Factory> {
    pub value: F::Value,
    /// Keeps the pool, and so the slot, alive after the map has been dropped.
    pub map: Arc<Shared<F>>,
}

impl<F: Factory> State<F> {
    pub fn creation_of(&mut self, key: Key) -> Option<&mut Creation> {
        self.creations.iter_mut().find(|creation| creation.key == key)
    }
}
