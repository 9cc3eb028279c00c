//! Makes the plan once, and reads no more of the machine than it needs.

use std::sync::OnceLock;

use gpushim_abi::Api;
use gpushim_machine::nvml;
use gpushim_plan::Version;
use gpushim_plan::amd::ASSUMED_HIP;
use gpushim_plan::devices::{CUDA_MASK, HIP_MASK, OVERRIDE, ROCR_MASK, Start, Variables};
use gpushim_plan::settings::{DeviceOrder, Devices, Mode};

use gpushim_host::{environment, settings};
use gpushim_runtimes::Runtime;

pub struct Plan {
    /// The variables as the process came with them.
    before: Variables,
    pub start: Start,
    /// The file that kept the machine from being read, and why.
    pub unreadable: Option<String>,
}

static PLAN: OnceLock<Option<Box<Plan>>> = OnceLock::new();

/// `None` in the many processes where there is nothing to do. Only our constructor asks.
pub fn plan() -> Option<&'static Plan> {
    PLAN.get_or_init(|| is_anything_set().then(make).flatten()).as_deref()
}

/// What the variable `name`, which is `now`, would be if this were no dry run.
pub fn as_if_applied(name: &str, now: Option<String>) -> Option<String> {
    let plan = PLAN.get().and_then(Option::as_deref).filter(|_| settings().mode == Mode::DryRun);
    match plan {
        // What the program has set since would have replaced ours.
        Some(plan) if Variables::include(name) && plan.before.get(name) == now.as_deref() => {
            plan.start.variables.get(name).map(str::to_owned)
        }
        _ => now,
    }
}

/// Allocates nothing, and looks at little more than the first letter of each variable.
fn is_anything_set() -> bool {
    let settings = settings();
    let is_ours = |entry| {
        // SAFETY: an entry is a C string, and we do not keep the borrow.
        let is = |name| unsafe { environment::if_prefixed(entry, name) }.is_some();
        is(CUDA_MASK) || is(HIP_MASK) || is(ROCR_MASK) || is(OVERRIDE)
    };
    !matches!((&settings.devices, settings.device_order), (Devices::All, DeviceOrder::Vendor))
        || environment::entries().any(is_ours)
}

#[cold]
fn make() -> Option<Box<Plan>> {
    let variables = environment::device_variables();
    let detail = Start::needs(settings(), &variables)?;
    let sysroot = settings().sysroot.path();
    let ask_nvml = || nvml::cards_from_a_child(nvml::time_limit(sysroot));
    let machine =
        gpushim_machine::read(sysroot, detail, ask_nvml).map_err(|error| error.to_string());
    let hip = linked_hip().unwrap_or(ASSUMED_HIP);
    let start = Start::new(settings(), machine.as_ref().map_err(String::as_str), hip, &variables);
    Some(Box::new(Plan { before: variables, start, unreadable: machine.err() }))
}

/// The version of the HIP that the program links, if any. Linked libraries start before our
/// constructor, so we have seen it by now.
fn linked_hip() -> Option<Version> {
    Runtime::all().into_iter().find(|runtime| runtime.api() == Api::Hip)?.release.version
}
