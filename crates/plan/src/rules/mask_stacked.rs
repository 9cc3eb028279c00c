//! One list in both ROCr's mask and HIP's. The second counts only what the first has left.
//!
//! It is HIP's that gives way. Without ROCr's, a worker's own `0` would be someone else's GPU.

use super::about::{About, Evidence};
use super::no_gpu;
use super::rule::{Finding, Remedy, Rule};
use crate::amd::{self, ASSUMED_HIP};
use crate::devices::{
    CUDA_MASK, Detail, Edit, HIP_MASK, Machine, OVERRIDE, ROCR_MASK, Variables, Vendor, comma_list,
    count_of_gpus,
};

pub(super) const RULE: Rule = Rule {
    name: "mask-stacked",
    runtimes: &[],
    mends_vendors_pool: false,
    remedy: Remedy::RepairVariables {
        suspects: |variables| repeated_list(variables).is_some(),
        // It repairs only what AMD's runtime reads, so no NVIDIA GPU need be woken.
        needs: Detail::Presence,
        examine: |machine, _, variables| Vec::from_iter(examine(machine, variables)),
    },
    action: "renumber the second mask from 0",
};

pub(super) const ABOUT: About = About {
    summary: "the same list in two stacked masks, which leaves no GPU, is applied once",
    symptom: "A job finds no GPU unless it was given GPU 0, typically under Slurm.",
    errors: no_gpu::AMD,
    applies_to: "A machine with no NVIDIA GPU, when `ROCR_VISIBLE_DEVICES` and `HIP_` or \
                 `CUDA_VISIBLE_DEVICES` hold the same numbers at process start and leave no GPU.",
    limits: "`ROCR_VISIBLE_DEVICES` stays as it is. Masks that leave some GPUs get a warning and \
             stay as they are.",
    upstream: "The masks stack by design.",
    links: &["https://github.com/Parsl/parsl/issues/3858"],
    evidence: &[Evidence::ON_EVERY_HIP],
};

/// The list that both masks hold, if the second reaches past the end of the first.
fn repeated_list(variables: &Variables) -> Option<Vec<usize>> {
    let list = numbers(variables, ROCR_MASK)?;
    let second = numbers(variables, amd::hip_mask_in_use(&variables.lookup()))?;
    (list == second && list.iter().any(|&index| index >= list.len())).then_some(list)
}

fn numbers(variables: &Variables, name: &str) -> Option<Vec<usize>> {
    let entries = variables.get(name)?.trim().trim_matches('"').split_terminator(',');
    entries.map(|entry| entry.trim().parse().ok()).collect()
}

fn examine(machine: &Machine, variables: &Variables) -> Option<Finding> {
    // Slurm exports both on NVIDIA nodes too, where CUDA's is the only one that counts.
    let list = repeated_list(variables).filter(|_| !machine.has(Vendor::Nvidia))?;
    let sound = variables.without(|name| name.starts_with(OVERRIDE));
    let count =
        |variables: &Variables| machine.listing(Vendor::Amd, ASSUMED_HIP, variables).count();
    let left = count(&sound);
    let meant = count(&sound.without(|name| name == HIP_MASK || name == CUDA_MASK));

    let repeats = |name: &&str| numbers(variables, name).as_ref() == Some(&list);
    let masks = [HIP_MASK, CUDA_MASK].into_iter().filter(repeats);
    (left < meant).then(|| Finding {
        cause: format!(
            "{} counts only what {} has left, so together they leave {} of {meant}",
            variables.quoted(amd::hip_mask_in_use(&variables.lookup())),
            variables.quoted(ROCR_MASK),
            count_of_gpus(left),
        ),
        edits: masks.map(|name| Edit::set(name, comma_list(0..meant))).collect(),
        is_repair: left == 0,
    })
}
