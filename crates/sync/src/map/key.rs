//! A map's keys.

use crate::sync::AtomicUsize;
use crate::sync::Ordering::Relaxed;

/// What a value belongs to. Any two numbers will do, zero included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    /// A library's handle, such as a `cublasHandle_t`.
    pub handle: usize,
    /// The stream that the handle is used on.
    pub stream: usize,
}

/// A key that is safe to read during a write, but may then be half of each.
pub struct AtomicKey {
    handle: AtomicUsize,
    stream: AtomicUsize,
}

impl AtomicKey {
    pub fn new() -> Self {
        Self { handle: AtomicUsize::new(0), stream: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn load(&self) -> Key {
        Key { handle: self.handle.load(Relaxed), stream: self.stream.load(Relaxed) }
    }

    pub fn store(&self, key: Key) {
        self.handle.store(key.handle, Relaxed);
        self.stream.store(key.stream, Relaxed);
    }
}
