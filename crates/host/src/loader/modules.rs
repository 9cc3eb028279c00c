//! Searches the modules of our link-map namespace, in the order that they were loaded.

use super::list::find_map;
pub use super::list::frozen;
use super::list_copy;
pub use super::module::{Listed, Module};
use crate::fork;

/// Calls `work` with all the modules, for a search that reads only some.
pub(super) fn with_list<T>(work: impl FnOnce(&[Listed]) -> T) -> T {
    // SAFETY: the lock is held until `work` is done.
    frozen(|counts| work(&unsafe { list_copy::current(counts) }))
}

/// Calls `work` with all the modules.
pub fn with_all<T>(work: impl FnOnce(&[Module]) -> T) -> T {
    with_list(|list| work(&list.iter().map(|module| module.read()).collect::<Vec<_>>()))
}

/// Calls `work` with the module that holds `address`, if one does.
pub fn with_one<T>(address: usize, work: impl FnOnce(&Module) -> T) -> Option<T> {
    fork::postponed(|| with_one_while_loading(address, work))
}

/// As [`with_one`], for a module's initialiser: it allocates nothing and registers nothing. A fork
/// during a load is unsafe with or without us.
pub fn with_one_while_loading<T>(address: usize, work: impl FnOnce(&Module) -> T) -> Option<T> {
    let mut work = Some(work);
    find_map(0, |info| {
        // SAFETY: the borrow ends within the callback.
        let module = unsafe { Listed::new(info) };
        work.take_if(|_| module.holds(address)).map(|work| work(&module.read()))
    })
}
