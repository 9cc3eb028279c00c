//! Known causes of hangs that gpushim cannot cure. None can be proved from outside, so each is only
//! something to try, and only for the calls and machines that it was reported on.

use crate::Version;
use crate::hang::Hang;
use crate::settings::Allocator;

/// What the rules know besides the hang.
pub struct Surroundings {
    /// The release of HIP, if it is loaded.
    pub hip: Option<Version>,
    /// `GPUSHIM_ALLOCATOR`
    pub allocator: Allocator,
    /// Whether `HSA_ENABLE_SDMA=0` is set.
    pub is_sdma_off: bool,
    /// Whether `NCCL_P2P_DISABLE=1` is set.
    pub is_peer_access_off: bool,
    /// Whether this is one rank of several.
    pub has_peers: bool,
    /// How many GPUs have an IOMMU that translates their addresses.
    pub translated_gpus: usize,
}

/// The advice of each rule that matches.
pub fn for_hang(hang: &Hang, around: &Surroundings) -> Vec<String> {
    let rules = [copy_engine, pool_locks, stateless_free, peer_transfers];
    rules.iter().filter_map(|rule| rule(hang, around)).map(str::to_owned).collect()
}

/// <https://github.com/ROCm/legacy-rocm-build/issues/2781>, and 2418 there, where it did not help.
fn copy_engine(hang: &Hang, around: &Surroundings) -> Option<&'static str> {
    (hang.site.function.starts_with("hipMemcpy") && !around.is_sdma_off).then_some(
        "HSA_ENABLE_SDMA=0, if no kernel is still running. It copies without the DMA engines, which \
         has ended some hangs in a copy and not others",
    )
}

/// <https://github.com/ROCm/rocm-systems/issues/10529>
fn pool_locks(hang: &Hang, around: &Surroundings) -> Option<&'static str> {
    let is_stuck =
        |name| hang.site.function == name || hang.others.iter().any(|other| other.function == name);
    let has_both = is_stuck("hipMallocAsync") && is_stuck("hipEventSynchronize");
    let uses_pool = matches!(around.allocator, Allocator::Auto | Allocator::Vendor);
    (has_both && uses_pool && around.hip >= Some(Version::new(7, 0))).then_some(
        "GPUSHIM_ALLOCATOR=stateless. HIP 7's pool can deadlock with a thread that waits for an \
         event",
    )
}

fn stateless_free(hang: &Hang, around: &Surroundings) -> Option<&'static str> {
    let is_stateless = matches!(around.allocator, Allocator::Stateless | Allocator::Uncached);
    (is_stateless && hang.site.function.contains("FreeAsync")).then_some(
        "GPUSHIM_ALLOCATOR=pool. The stateless allocator's free waits for its stream, which never \
         ends if that stream waits for this thread",
    )
}

/// <https://github.com/NVIDIA/nccl/issues/631>
fn peer_transfers(_: &Hang, around: &Surroundings) -> Option<&'static str> {
    (around.has_peers && around.translated_gpus > 1 && !around.is_peer_access_off).then_some(
        "NCCL_P2P_DISABLE=1, if every rank hangs. This machine's IOMMU translates the GPUs' \
         addresses, which can stall transfers between them. If that helps, the kernel's iommu=pt \
         is the faster cure",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hang::OtherCall;

    fn advice(calls: &[&str], change: fn(&mut Surroundings)) -> Vec<String> {
        let other = |name: &&str| OtherCall { function: (*name).into(), thread: 2, seconds: 1.0 };
        let mut hang = Hang { others: calls[1..].iter().map(other).collect(), ..Hang::default() };
        hang.site.function = calls[0].to_owned();
        let mut around = Surroundings {
            hip: Some(Version::new(7, 2)),
            allocator: Allocator::Auto,
            is_sdma_off: false,
            is_peer_access_off: false,
            has_peers: true,
            translated_gpus: 1,
        };
        change(&mut around);
        let setting = |text: String| text.split([',', '.']).next().unwrap().to_owned();
        for_hang(&hang, &around).into_iter().map(setting).collect()
    }

    #[test]
    fn each_rule_matches_its_case_and_not_a_near_miss() {
        let (nothing, both): ([&str; 0], _) = ([], ["hipEventSynchronize", "hipMallocAsync"]);
        assert_eq!(advice(&["hipMemcpyAsync"], |_| {}), ["HSA_ENABLE_SDMA=0"]);
        assert_eq!(advice(&["hipMemcpyAsync"], |a| a.is_sdma_off = true), nothing);
        assert_eq!(advice(&["cudaMemcpyAsync"], |_| {}), nothing);

        assert_eq!(advice(&both, |_| {}), ["GPUSHIM_ALLOCATOR=stateless"]);
        assert_eq!(advice(&both, |a| a.hip = Some(Version::new(6, 4))), nothing);
        assert_eq!(advice(&both, |a| a.allocator = Allocator::Stateless), nothing);
        assert_eq!(advice(&both[..1], |_| {}), nothing);

        let stateless = |a: &mut Surroundings| a.allocator = Allocator::Stateless;
        assert_eq!(advice(&["cudaFreeAsync"], stateless), ["GPUSHIM_ALLOCATOR=pool"]);
        assert_eq!(advice(&["cudaFreeAsync"], |_| {}), nothing);

        assert_eq!(advice(&["cudaFree"], |a| a.translated_gpus = 2), ["NCCL_P2P_DISABLE=1"]);
        assert_eq!(
            advice(&["cudaFree"], |a| (a.translated_gpus, a.has_peers) = (2, false)),
            nothing
        );
    }
}
