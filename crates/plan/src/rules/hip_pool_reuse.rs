//! HIP's pool hands out a block that another stream is still using.

use gpushim_abi::Api;

use super::about::{About, Evidence};
use super::rule::{Remedy, Rule, Target};
use crate::{Release, Version};

pub(super) const RULE: Rule = Rule {
    name: "hip-pool-reuse",
    runtimes: &[Target {
        api: Api::Hip,
        faulty: Version::new(5, 7)..Version::NEVER,
        harmful_from: None,
    }],
    mends_vendors_pool: true,
    remedy: Remedy::Code,
    action: "set such blocks aside until that stream has reached their free",
};

pub(super) const ABOUT: About = About {
    summary: "HIP's stream-ordered pool no longer hands out a block that another stream still uses",
    symptom: "Wrong results with no error, in a program that frees a block on another stream than \
              the one that allocated it. From HIP 6.3 on, also in one whose stream waits for an \
              event that was recorded before a free.",
    errors: &[],
    applies_to: "HIP 5.7 and later, outside graph capture. It sets a block aside only when HIP \
                 hands it out before the freeing stream has reached the free. From 6.2 on it also \
                 turns off `hipMemPoolReuseFollowEventDependencies`, which still reads as the \
                 program set it.",
    limits: "A block that is set aside counts as used until it is handed out, or the program next \
             waits for a stream or the device. If no other block fits, the allocating stream gets \
             that one, and waits for the freeing stream. Any other allocation that is short of \
             memory waits for such blocks, and fails after two seconds in which none comes back. \
             None comes back while a graph is being captured. Where HIP would have passed a block \
             on by an event and no other fits, the stream gets it after up to two seconds, and \
             waits for all that the freeing stream has queued by then. That cannot be done for a \
             block freed on a per-thread stream.",
    upstream: "No fix is known. The linked report may be of this fault.",
    links: &["https://github.com/ROCm/rocm-systems/issues/10943"],
    evidence: &[Evidence::ON_EVERY_HIP],
};

/// Whether a wait for an event makes this HIP take all of that stream's freed blocks for safe.
/// 6.1 does not and 6.3 does. 6.2 is untested, and is taken to.
pub fn follows_events(release: Release) -> bool {
    release.version.is_none_or(|version| version >= Version::new(6, 2))
}
