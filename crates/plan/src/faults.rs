//! Whether a machine and a program meet a fault, given a release that has it.

use gpushim_abi::Api;

use crate::amd::{Isa, Lookup, Processor};
use crate::settings::tidy;
use crate::{Release, Version};

/// The variable that makes HIP 6.0 take the unbundler that does not crash.
pub const UNBUNDLER: &str = "HIP_USE_RUNTIME_UNBUNDLER";

/// Each of `isas` once, in order of first appearance.
pub fn distinct(isas: impl IntoIterator<Item = Isa>) -> Vec<Isa> {
    let mut seen = Vec::new();
    for isa in isas {
        if !seen.contains(&isa) {
            seen.push(isa);
        }
    }
    seen
}

/// `hip-mixed-arch`: HIP 6.0 walks its set of architectures in growing strides, and with three of
/// them runs off the end.
pub fn too_many_architectures(gpus: &[Isa]) -> bool {
    distinct(gpus.iter().copied()).len() >= 3
}

/// One of HIP's own switches, if the user gave it a value that HIP understands.
pub fn hip_switch(name: &str, env: Lookup) -> Option<bool> {
    match env(name)?.as_str() {
        "true" => Some(true),
        "false" => Some(false),
        other => other.trim().parse::<i32>().ok().map(|number| number != 0),
    }
}

/// Whether a fat binary with `code` can run on `gpu`.
pub fn has_code(gpu: Isa, code: &[Isa]) -> bool {
    code.iter().any(|entry| gpu.runs(entry))
}

/// `hip-missing-arch`: the architectures that `code` lacks, if it serves some others of `gpus`.
///
/// Libraries carry bundles for one foreign architecture on healthy machines, so a bundle that
/// serves no GPU at all is no sign of trouble.
pub fn missing_architectures(gpus: &[Isa], code: &[Isa]) -> Vec<Isa> {
    let (served, missing): (Vec<_>, Vec<_>) = gpus.iter().partition(|&&gpu| has_code(gpu, code));
    if served.is_empty() { Vec::new() } else { distinct(missing) }
}

/// Whether a GPU without code takes a good one down with it. From 6.1 on, HIP keeps the GPUs that
/// it had served before it came to the first without.
pub fn missing_code_spreads(hip: Version, gpus: &[Isa], code: &[Isa]) -> bool {
    let serves = |gpu: &&Isa| has_code(**gpu, code);
    let spared = if hip < Version::new(6, 1) { 0 } else { gpus.iter().take_while(serves).count() };
    let served = gpus.iter().filter(serves).count();
    spared < served && served < gpus.len()
}

/// Whether a launch that has no code crashes, where other releases return an error.
pub fn missing_code_crashes(release: Release) -> bool {
    release.version.is_some_and(|hip| (Version::new(7, 1)..Version::new(7, 3)).contains(&hip))
}

/// The variable that turns off the heap to which the pool's corruption has been traced.
pub const VM_HEAP: &str = "DEBUG_HIP_MEM_POOL_VMHEAP";

/// Whether this is a HIP whose pools use that heap by default, and the old one on request.
#[inline]
pub fn has_two_heaps(release: Release) -> bool {
    release.api == Api::Hip && release.version >= Some(Version::new(7, 2))
}

/// Whether such a HIP, started with `env`, uses that heap.
pub fn vm_heap_is_on(env: Lookup) -> bool {
    [VM_HEAP, "AMD_DIRECT_DISPATCH"].iter().all(|name| hip_switch(name, env) != Some(false))
}

/// `hip-pool-corruption`: the Radeon families on which it has been reported.
pub fn pool_corrupts(gpu: Processor) -> bool {
    let name = gpu.to_string();
    matches!(&name[..name.len() - 1], "gfx103" | "gfx110" | "gfx115" | "gfx120")
}

/// The variable that chooses CTranslate2's allocator.
pub const CT2_ALLOCATOR: &str = "CT2_CUDA_ALLOCATOR";

/// `ct2-simple-allocator`: whether the user wants it, by name or by asking for no caches at all.
pub fn ct2_wants_simple(stateless: bool, env: Lookup) -> bool {
    env(CT2_ALLOCATOR).map_or(stateless, |chosen| {
        let chosen = tidy(chosen.as_ref());
        chosen.eq_ignore_ascii_case("simple")
            || chosen.eq_ignore_ascii_case("none")
            || (stateless && chosen.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn isas(names: &str) -> Vec<Isa> {
        names.split(' ').map(|name| name.parse().unwrap()).collect()
    }

    #[test]
    fn an_architecture_is_its_whole_name() {
        assert!(!too_many_architectures(&isas("gfx1030 gfx908 gfx908 gfx1030")));
        assert!(too_many_architectures(&isas("gfx1030 gfx906:sramecc+ gfx906:sramecc-")));
    }

    #[test]
    fn code_is_missing_only_beside_a_gpu_that_has_it() {
        let gpus = isas("gfx1036 gfx1030 gfx1036");
        assert_eq!(missing_architectures(&gpus, &isas("gfx1030 gfx908")), isas("gfx1036"));
        assert_eq!(missing_architectures(&gpus, &isas("gfx1030 gfx1036")), []);
        assert_eq!(missing_architectures(&gpus, &isas("gfx90a")), []);
    }

    #[test]
    fn from_6_1_only_later_gpus_suffer() {
        let spreads = |minor, gpus| {
            missing_code_spreads(Version::new(6, minor), &isas(gpus), &isas("gfx1030"))
        };
        assert!(spreads(0, "gfx1030 gfx1036"));
        assert!(spreads(1, "gfx1036 gfx1030"));
        assert!(!spreads(1, "gfx1030 gfx1036"));
        assert!(!spreads(0, "gfx1030"));
    }

    #[test]
    fn the_pool_corrupts_on_four_radeon_families() {
        let corrupts = |isa: &Isa| pool_corrupts(isa.processor);
        assert!(isas("gfx1030 gfx1036 gfx1102 gfx1151 gfx1201").iter().all(corrupts));
        assert!(!isas("gfx90a gfx942 gfx1010 gfx1250").iter().any(corrupts));
    }

    #[test]
    fn ctranslate2_keeps_the_allocator_that_the_user_chose() {
        let wants = |stateless, value: Option<&str>| {
            ct2_wants_simple(stateless, &|_| value.map(str::to_owned))
        };
        assert!(wants(false, Some("simple")) && wants(false, Some("\"None\"\r")));
        assert!(wants(true, None) && !wants(false, None));
        assert!(!wants(true, Some("cub_caching")));
    }

    #[test]
    fn only_what_hip_understands_is_a_choice() {
        let read = |value: &'static str| hip_switch(UNBUNDLER, &|_| Some(value.to_owned()));
        assert_eq!(["true", "2", "0", "false"].map(read), [true, true, false, false].map(Some));
        assert_eq!(["", "TRUE", "yes"].map(read), [None; 3]);
    }
}
