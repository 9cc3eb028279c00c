//! Maps from a handle and a stream to a value, which they lend out.

use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use gpushim_sync::{AcquireError, Factory, Key, Lease, Map};

use super::foreign::{Arg, Owned, gpushim_drop};
use super::status::{
    Error, GPUSHIM_ERROR_CYCLE, GPUSHIM_ERROR_FREED, GPUSHIM_ERROR_NOT_FOUND,
    GPUSHIM_ERROR_TOO_MANY_LEASES, Result, boundary, check_callback, required, status_of,
};

// `uintptr_t` in the header, where a plain `usize` is `size_t`.
type Word = usize;

/// Stores a key's value and returns 0, or returns any other number as its failure. Runs on the
/// thread that asked first, and never twice at once for one key.
pub type gpushim_create = Option<
    unsafe extern "C-unwind" fn(
        handle: Word,
        stream: Word,
        arg: *mut c_void,
        value: *mut *mut c_void,
    ) -> c_int,
>;

/// Runs on the thread that removed the value or released its last lease, whichever came later.
pub type gpushim_destroy =
    Option<unsafe extern "C-unwind" fn(value: *mut c_void, arg: *mut c_void)>;

/// One value for each handle and stream, created once and destroyed once.
pub struct gpushim_map(());

/// Keeps one value from being destroyed, whatever happens to its map. Leases are shared: several
/// threads may hold one of the same value.
pub struct gpushim_lease(());

/// The same for the program's maps and for ours, so that one kind of lease serves both.
pub(super) struct Value {
    pub pointer: Arg,
    /// Of a workspace.
    #[cfg_attr(
        target_os = "macos",
        expect(dead_code, reason = "only BLAS workspaces have a size")
    )]
    pub bytes: usize,
    /// Dropping it destroys the value.
    pub _owner: Box<dyn Send + Sync>,
}

pub(super) struct Values(pub Box<dyn Fn(Key) -> Result<Value> + Send + Sync>);

impl Factory for Values {
    type Value = Value;
    type Error = Error;

    fn create(&self, key: Key) -> Result<Value> {
        self.0(key)
    }
}

/// A value that the program has created.
struct Created {
    value: Arg,
    destroy: gpushim_destroy,
    owned: Arc<Owned>,
}

impl Drop for Created {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the caller gave the two together, and this runs once.
            unsafe { destroy(self.value.0, self.owned.arg.0) };
        }
    }
}

#[inline]
pub(super) fn acquire(map: &Map<Values>, key: Key) -> Result<Lease<Values>> {
    map.acquire(key).map_err(refusal)
}

#[cold]
fn refusal(error: AcquireError<Error>) -> Error {
    let (status, why) = match error {
        AcquireError::Create(error) => return error,
        AcquireError::Cycle => (GPUSHIM_ERROR_CYCLE, "the value's creation waits for this thread"),
        AcquireError::Freed => (GPUSHIM_ERROR_FREED, "the map has been freed"),
        AcquireError::TooManyLeases => {
            (GPUSHIM_ERROR_TOO_MANY_LEASES, "too many leases of the value were never released")
        }
    };
    Error::new(status, why)
}

/// Stores the lease that `acquire` gives, or null.
#[inline(always)]
pub(super) fn lend(
    lease: Option<&mut MaybeUninit<*mut gpushim_lease>>,
    acquire: impl FnOnce() -> Result<Lease<Values>>,
) -> c_int {
    status_of(|| {
        let lease = required(lease, "lease")?.write(ptr::null_mut());
        *lease = acquire()?.into_raw().as_ptr().cast();
        Ok(())
    })
}

/// # Safety
/// `map` is null or ours, and if it has been freed, the caller is one of its callbacks.
#[inline]
unsafe fn borrow(map: *mut gpushim_map) -> Option<ManuallyDrop<Map<Values>>> {
    // SAFETY: the caller's promise, and the result is not dropped.
    NonNull::new(map).map(|map| ManuallyDrop::new(unsafe { Map::from_raw(map.cast()) }))
}

/// An empty map. `destroy` may be null. `arg` must last until the last value has been destroyed.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_map_new(
    create: gpushim_create,
    destroy: gpushim_destroy,
    arg: *mut c_void,
) -> *mut gpushim_map {
    gpushim_map_new_owned(create, destroy, arg, None)
}

/// The same, and `drop` runs once on `arg`: when the map has been freed, no `create` is running and
/// the last value has been destroyed. After a failure, `arg` is still the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_map_new_owned(
    create: gpushim_create,
    destroy: gpushim_destroy,
    arg: *mut c_void,
    drop: gpushim_drop,
) -> *mut gpushim_map {
    let Some(create) = create else {
        Error::null("create").report();
        return ptr::null_mut();
    };
    let owned = Arc::new(Owned { arg: Arg(arg), drop });
    let create = move |Key { handle, stream }| {
        let (mut value, owned) = (Arg(ptr::null_mut()), owned.clone());
        // SAFETY: the caller gave the two together, and `value` can be written.
        check_callback("`create`", unsafe { create(handle, stream, owned.arg.0, &mut value.0) })?;
        Ok(Value { pointer: value, bytes: 0, _owner: Box::new(Created { value, destroy, owned }) })
    };
    Map::new(Values(Box::new(create))).into_raw().as_ptr().cast()
}

/// Leases the key's value: the one there is, the one that another thread is creating, or a new one.
/// If `create` fails, returns its status, and the next call tries again. If the wait could never
/// end, returns `GPUSHIM_ERROR_CYCLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_map_acquire(
    map: *mut gpushim_map,
    handle: Word,
    stream: Word,
    lease: Option<&mut MaybeUninit<*mut gpushim_lease>>,
) -> c_int {
    // SAFETY: the caller's promise.
    lend(lease, || acquire(&*required(unsafe { borrow(map) }, "map")?, Key { handle, stream }))
}

/// What `create` stored. Null for a null lease.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpushim_lease_value(lease: *const gpushim_lease) -> *mut c_void {
    let Some(lease) = NonNull::new(lease.cast_mut()) else {
        Error::null("lease").report();
        return ptr::null_mut();
    };
    // SAFETY: the lease is out, and is only borrowed.
    ManuallyDrop::new(unsafe { Lease::<Values>::from_raw(lease.cast()) }).pointer.0
}

/// Gives a lease back, from any thread. Does nothing to null.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_lease_release(lease: *mut gpushim_lease) {
    if let Some(lease) = NonNull::new(lease) {
        // SAFETY: the caller gives up a lease that is out.
        boundary(|| drop(unsafe { Lease::<Values>::from_raw(lease.cast()) }));
    }
}

/// Forgets the key's value, which is destroyed now or when its last lease is released. Never waits.
/// Returns `GPUSHIM_ERROR_NOT_FOUND` if there was none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_map_remove(
    map: *mut gpushim_map,
    handle: Word,
    stream: Word,
) -> c_int {
    status_of(|| {
        // SAFETY: the caller's promise.
        let removed = required(unsafe { borrow(map) }, "map")?.remove(Key { handle, stream });
        let missing = || Error::new(GPUSHIM_ERROR_NOT_FOUND, "the map has no value for that key");
        removed.then_some(()).ok_or_else(missing)
    })
}

/// Removes every key. Does nothing to null.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_map_clear(map: *mut gpushim_map) {
    // SAFETY: the caller's promise.
    boundary(|| unsafe { borrow(map) }.map(|map| map.clear()));
}

/// Clears and frees the map, and never waits: leases stay good, and running creations finish. Only
/// its callbacks may still call it. Does nothing to null.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_map_free(map: *mut gpushim_map) {
    // SAFETY: the caller gives the map up, so this is the one that is dropped.
    boundary(|| drop(unsafe { borrow(map) }.map(ManuallyDrop::into_inner)));
}
