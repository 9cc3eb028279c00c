//! HIP 6.0 segfaults in its comgr unbundler when three architectures are visible.
//!
//! Its other unbundler works, and a variable selects it. That variable breaks HIP 6.1, which a
//! child process may well use, so it never enters the real environment.

use std::ffi::CStr;

use gpushim_plan::amd::Isa;
use gpushim_plan::faults::{self, UNBUNDLER};
use gpushim_plan::{Fix, FixState};

use super::Cure;
use super::support::amd::{self, Machine};
use super::support::{Error, hip_environment, hip_start, join};
use crate::watch::outcomes;
use gpushim_host::log::{Level, warn};
use gpushim_host::{environment, settings};
use gpushim_runtimes::Runtime;

const FIX: Fix = Fix::HipMixedArch;
const SWITCHED_ON: &CStr = c"HIP_USE_RUNTIME_UNBUNDLER=1";

pub struct HipMixedArch;

impl Cure for HipMixedArch {
    fn prepare(&self, runtime: &'static Runtime) -> Result<(), Error> {
        let machine = Machine::seen_by(runtime.release)?;
        // Masks and overrides can only lower the number of architectures.
        let could_crash = faults::too_many_architectures(&machine.all_isas(&|_| None));
        if !settings().decide(FIX, runtime.release, could_crash).is_wanted() {
            return Ok(());
        }

        hip_environment::add(runtime, move || {
            let state = decide(runtime, &amd::isas(&machine.devices()));
            (state == FixState::Applied).then_some(SWITCHED_ON)
        })?;
        Ok(hip_start::listen(runtime, move || announce(runtime, machine))?)
    }
}

/// What the fix does if HIP starts with `visible`. The user's own value of the variable stands.
fn decide(runtime: &Runtime, visible: &[Isa]) -> FixState {
    match faults::hip_switch(UNBUNDLER, &environment::variable) {
        Some(_) => FixState::NotNeeded,
        None => settings().decide(FIX, runtime.release, faults::too_many_architectures(visible)),
    }
}

fn announce(runtime: &Runtime, machine: Machine) {
    let visible = faults::distinct(amd::isas(&machine.devices()));
    let (hip, count, names) = (machine.hip, visible.len(), join(&visible, ", "));
    let crashes = faults::too_many_architectures(&visible);
    let cause = format!("HIP {hip} crashes with {count} architectures visible ({names})");
    let state = decide(runtime, &visible);
    if state.is_wanted() && crashes {
        outcomes::acted(FIX, state, Level::Warn, cause);
    } else if state.is_wanted() {
        outcomes::acted(FIX, state, Level::Info, "asked for by GPUSHIM_FIXES");
    } else if crashes && faults::hip_switch(UNBUNDLER, &environment::variable) == Some(false) {
        warn!("{}: {cause}. Unset {UNBUNDLER} to let this fix apply", FIX.name());
    }
}
