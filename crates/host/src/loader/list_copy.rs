//! Our copy of the loader's list of modules.
//!
//! The loader gives its list only from the start, one callback a module. With the copy, a load costs
//! one such walk however many searches it takes. A process that binds nothing never has one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::list::{self, Counts};
use super::module::Listed;
use crate::fork::Shared;

struct ListCopy {
    /// When it was taken.
    counts: Counts,
    modules: Arc<Vec<Listed<'static>>>,
}

static COPY: Shared<Option<ListCopy>> = Shared::new(None);
static EXISTS: AtomicBool = AtomicBool::new(false);

pub fn exists() -> bool {
    EXISTS.load(Relaxed)
}

/// All the modules, in load order.
///
/// # Safety
/// This thread is in [`list::frozen`], which gave it `counts`. Each module is used only while it
/// stays loaded.
pub(super) unsafe fn current<'a>(counts: Counts) -> Arc<Vec<Listed<'a>>> {
    EXISTS.store(true, Relaxed);
    COPY.with(|copy| {
        let copy = copy.get_or_insert_with(|| ListCopy { counts, modules: Arc::default() });
        if copy.counts != counts || copy.modules.is_empty() {
            let modules = Arc::make_mut(&mut copy.modules);
            // With several namespaces glibc miscounts removals, so the last module is checked too.
            if copy.counts.removed != counts.removed || !extend(modules) {
                modules.clear();
                extend(modules);
            }
            copy.counts = counts;
        }
        Arc::clone(&copy.modules)
    })
}

/// Adds the modules that follow the last of `known`. False if that is no longer in its place.
fn extend(known: &mut Vec<Listed<'static>>) -> bool {
    let mut expected = known.last().copied();
    list::find_map(known.len().saturating_sub(1), |info| {
        // SAFETY: `current` hands out only what the loader still has.
        let listed = unsafe { Listed::new(info) };
        match expected {
            Some(last) if last != listed => return Some(()),
            Some(_) => expected = None,
            None => known.push(listed),
        }
        None
    });
    expected.is_none()
}
