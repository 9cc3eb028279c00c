//! A counted reference to a map's value.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use super::shared::{Entry, Shared};
use super::slot::Slot;
use super::{Factory, Key};
use crate::sync::Arc;

/// Keeps one value from being destroyed, whatever happens to its map. Any thread may drop it.
pub struct Lease<F: Factory>(NonNull<Slot<Entry<F>>>);

// SAFETY: a lease shares the value and may destroy it, and both it and the factory are Send + Sync.
unsafe impl<F: Factory> Send for Lease<F> {}
// SAFETY: as above.
unsafe impl<F: Factory> Sync for Lease<F> {}

impl<F: Factory> Lease<F> {
    /// # Safety
    ///
    /// `slot` has just been taken from the pool of `map`.
    pub(super) unsafe fn first(
        slot: NonNull<Slot<Entry<F>>>,
        key: Key,
        value: F::Value,
        map: Arc<Shared<F>>,
        listed: bool,
    ) -> Self {
        let lease = Self(slot);
        // SAFETY: nobody else reaches the entry of a vacant slot.
        lease.slot().entry.with_mut(|entry| unsafe { *entry = Some(Entry { value, map }) });
        lease.slot().occupy(key, listed);
        lease
    }

    /// # Safety
    ///
    /// The pool of `slot` outlives the call.
    #[inline]
    pub(super) unsafe fn if_listed(slot: NonNull<Slot<Entry<F>>>, key: Key) -> Option<Self> {
        // SAFETY: the pool keeps it allocated.
        unsafe { slot.as_ref() }.try_lease(key).then(|| Self(slot))
    }

    /// # Safety
    ///
    /// `slot` is listed, and no other thread unlists it.
    pub(super) unsafe fn by_unlisting(slot: NonNull<Slot<Entry<F>>>) -> Self {
        let lease = Self(slot);
        lease.slot().unlist();
        lease
    }

    /// The lease as one pointer, for C. Leases of one value give the same pointer.
    #[inline]
    pub fn into_raw(self) -> NonNull<()> {
        ManuallyDrop::new(self).0.cast()
    }

    /// The lease behind a pointer. To borrow it, wrap the result in [`ManuallyDrop`].
    ///
    /// # Safety
    ///
    /// 1. `raw` comes from [`Lease::into_raw`], with the same `F`.
    /// 2. For each `into_raw`, at most one lease is dropped, and none is used after that.
    #[inline]
    pub unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(raw.cast())
    }

    #[inline]
    fn slot(&self) -> &Slot<Entry<F>> {
        // SAFETY: a leased slot has an entry, which keeps its pool alive.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    ///
    /// This thread's release has just left `slot` vacant.
    #[cold]
    #[inline(never)]
    unsafe fn evict(slot: NonNull<Slot<Entry<F>>>) {
        // SAFETY: the entry keeps the slot alive; no lease is left, and none can be had.
        let entry = unsafe { slot.as_ref().entry.with_mut(|entry| (*entry).take()) };
        let Entry { value, map } = entry.expect("a leased slot has an entry");
        // SAFETY: `first` was given the slot's own map, and only one release leaves it vacant.
        unsafe { map.state.lock().slots.give_back(slot) };
        // Last, so that nothing is left undone if it unwinds.
        map.factory.destroy(value);
    }
}

impl<F: Factory> Deref for Lease<F> {
    type Target = F::Value;

    #[inline]
    fn deref(&self) -> &F::Value {
        // SAFETY: the entry is there, and is not written, for as long as a lease is out.
        self.slot().entry.with(|entry| unsafe { &(*entry).as_ref().unwrap_unchecked().value })
    }
}

impl<F: Factory> Drop for Lease<F> {
    #[inline]
    fn drop(&mut self) {
        if self.slot().release() {
            // SAFETY: that is what `release` has just said.
            unsafe { Self::evict(self.0) };
        }
    }
}
