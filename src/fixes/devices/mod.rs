//! Which GPUs the program sees: carries out the plan for its masks, before it starts.

mod planning;
mod selection;
mod starter;
pub mod too_late;

use gpushim_plan::devices::Edit;
use gpushim_plan::{Fix, FixState, repairs};
pub use selection::at_start;

use super::support::Error;
use crate::watch::outcomes;
use gpushim_host::log::{Level, warn};
use gpushim_host::{environment, settings};

/// Makes the repairs that the plan has for `fix`, and points out what it leaves alone.
pub(super) fn repair(fix: Fix) -> Result<(), Error> {
    let Some(plan) = planning::plan() else { return Ok(()) };
    if let Some(error) = plan.unreadable.as_deref()
        && repairs::suspects(fix, &plan.start.variables)
    {
        return Err(error.into());
    }
    let state = settings().state_of(fix, true);
    for finding in plan.start.findings.iter().filter(|finding| finding.fix == fix) {
        let (name, cause, script) = (fix.name(), &finding.cause, Edit::script(&finding.edits));
        if finding.is_repair {
            outcomes::acted(fix, state, Level::Warn, format_args!("{cause}; it needs `{script}`"));
            if state == FixState::Applied {
                apply(&finding.edits);
            }
        } else if script.is_empty() {
            warn!("{name}: {cause}. Leaving it as it is");
        } else {
            warn!("{name}: {cause}. Leaving it as it is; you may want `{script}`");
        }
    }
    Ok(())
}

fn apply(edits: &[Edit]) {
    for Edit { name, value } in edits {
        environment::replace(name, value.as_deref());
    }
}
