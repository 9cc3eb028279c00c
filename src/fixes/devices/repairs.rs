//! Carries out every rule that repairs device variables.

use gpushim_host::log::{Level, warn};
use gpushim_host::{environment, settings};
use gpushim_plan::devices::Edit;
use gpushim_plan::rules::{Finding, Remedy};
use gpushim_plan::{Fix, FixState};

use super::planning::Plan;
use crate::fixes::missed;
use crate::watch::outcomes;

pub fn carry_out(plan: &Plan) {
    for &fix in Fix::ALL.iter().filter(|&&fix| settings().allows(fix)) {
        if let Remedy::RepairVariables { suspects, .. } = fix.rule().remedy
            && let Some(error) = &plan.unreadable
            && suspects(&plan.start.variables)
        {
            outcomes::failed(fix, error);
        }
    }
    for (fix, finding) in plan.start.findings.iter().filter(|(fix, _)| settings().allows(*fix)) {
        repair_or_point_out(*fix, finding);
    }
}

fn repair_or_point_out(fix: Fix, Finding { cause, edits, is_repair }: &Finding) {
    let (name, script, state) = (fix.name(), Edit::script(edits), settings().state_of(fix, true));
    if *is_repair && missed::any_gpu_had_started() {
        warn!("{name}: {cause}; it needed `{script}` before the GPU was started");
        missed::note(fix.name(), format!("{cause}, and the GPU had already been started"));
    } else if *is_repair {
        outcomes::acted(fix, state, Level::Warn, format_args!("{cause}; it needs `{script}`"));
        if state == FixState::Applied {
            environment::apply(edits);
        }
    } else if script.is_empty() {
        warn!("{name}: {cause}. Leaving it as it is");
    } else {
        warn!("{name}: {cause}. Leaving it as it is; you may want `{script}`");
    }
}
