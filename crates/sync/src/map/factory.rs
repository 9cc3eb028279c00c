//! Where a map's values come from.

use super::Key;

/// Makes and destroys a map's values. Both methods run with no lock held, and may use the map.
///
/// The factory is dropped once the map has been dropped and its last value destroyed.
pub trait Factory: Send + Sync {
    /// What a lease gives access to.
    type Value: Send + Sync;
    /// Why a value could not be made.
    type Error;

    /// Runs on the thread that asked first, and never twice at once for one key.
    fn create(&self, key: Key) -> Result<Self::Value, Self::Error>;

    /// Runs on the thread that removed the value or released its last lease, whichever came later.
    fn destroy(&self, value: Self::Value) {
        drop(value);
    }
}
