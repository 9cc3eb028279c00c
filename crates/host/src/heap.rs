//! Memory that is never freed.

use super::fork::Shared;

/// As `Box::leak`, for a value that we may later lose sight of. The program's leak checker would
/// blame it for that, and change its exit status.
pub fn keep<T: ?Sized>(value: Box<T>) -> &'static mut T {
    static KEPT: Shared<Vec<usize>> = Shared::new(Vec::new());
    let value = Box::leak(value);
    KEPT.with(|kept| kept.push((&raw const *value).addr()));
    value
}
