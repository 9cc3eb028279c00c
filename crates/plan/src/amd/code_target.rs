//! What a code object was compiled for, and which GPUs HIP gives it to.

use std::fmt;

use super::isa::split_modes;
use super::{Isa, Processor};
use crate::Version;

/// Before this release, HIP passes over code for a generic target.
const GENERIC_SINCE: Version = Version::new(6, 4);

/// The target of a code object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodeTarget {
    /// One processor.
    Exact(Isa),
    /// A family, such as `gfx10-3-generic`, given as its first member.
    Generic(Isa),
    /// SPIR-V, a name that we do not know, or code that could not be read. Any GPU may run it.
    Unknown,
}

impl CodeTarget {
    /// From a name such as `gfx906:xnack-` or `gfx11-generic`.
    pub fn named(name: &str) -> Self {
        let (base, sramecc, xnack) = split_modes(name);
        let isa = |processor| Isa { processor, sramecc, xnack };
        let family = |numbers: &str| {
            let (major, minor) = numbers.split_once('-').unwrap_or((numbers, "0"));
            Some(Processor::new(major.parse().ok()?, minor.parse().ok()?, 0))
        };
        match base.strip_prefix("gfx").and_then(|rest| rest.strip_suffix("-generic")) {
            Some(numbers) => family(numbers).map(isa).map(Self::Generic),
            None => base.parse().ok().map(isa).map(Self::Exact),
        }
        .unwrap_or(Self::Unknown)
    }

    /// Whether that release of HIP may run it on `gpu`.
    pub fn runs_on(&self, gpu: Isa, hip: Version) -> bool {
        match self {
            Self::Exact(code) => gpu.runs(code),
            Self::Generic(_) if hip < GENERIC_SINCE => false,
            Self::Generic(code) if gpu.processor.is_known() => family_of(gpu.processor)
                .is_some_and(|processor| Isa { processor, ..gpu }.runs(code)),
            Self::Generic(code) => code.processor.major == gpu.processor.major,
            Self::Unknown => true,
        }
    }
}

/// The first member of its generic target. gfx908 and gfx90a have none.
fn family_of(processor: Processor) -> Option<Processor> {
    let (major, minor) = match (processor.major, processor.minor, processor.stepping) {
        (9, 0, 0 | 2 | 4 | 6 | 9 | 12) => (9, 0),
        (9, 4 | 5, _) => (9, 4),
        (10, minor, _) => (10, minor),
        (major @ (11 | 12), _, _) => (major, 0),
        _ => return None,
    };
    Some(Processor::new(major, minor, 0))
}

impl fmt::Display for CodeTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(isa) => isa.fmt(f),
            Self::Generic(Isa { processor: Processor { major, minor, .. }, .. }) => match minor {
                0 => write!(f, "gfx{major}-generic"),
                _ => write!(f, "gfx{major}-{minor}-generic"),
            },
            Self::Unknown => f.write_str("an unknown target"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generic_code_runs_on_its_family_from_6_4() {
        for (code, gpu, minor, runs) in [
            ("gfx10-3-generic", "gfx1031", 4, true),
            ("gfx10-3-generic", "gfx1031", 3, false),
            ("gfx10-3-generic", "gfx1010:xnack-", 4, false),
            ("gfx11-generic", "gfx1151", 4, true),
            ("gfx11-generic", "gfx1171", 4, true),
            ("gfx11-generic", "gfx1201", 4, false),
            ("gfx9-generic", "gfx90c:xnack-", 4, true),
            ("gfx9-generic:xnack+", "gfx90c:xnack-", 4, false),
            ("gfx9-generic", "gfx90a:sramecc+:xnack-", 4, false),
            ("gfx9-generic", "gfx942:sramecc+:xnack-", 4, false),
            ("gfx9-4-generic", "gfx950:sramecc+:xnack-", 4, true),
            ("gfx1030", "gfx1031", 4, false),
            ("amdgcnspirv", "gfx1031", 4, true),
        ] {
            let found =
                CodeTarget::named(code).runs_on(gpu.parse().unwrap(), Version::new(6, minor));
            assert_eq!(found, runs, "{code} on {gpu}");
        }
    }
}
