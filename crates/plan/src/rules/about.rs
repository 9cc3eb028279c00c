//! What the manual and `gpushim fixes` say of a rule. The library itself carries none of it.

use std::fmt;

use serde::Serialize;

/// What is known of a fault and its cure.
#[derive(Debug)]
pub struct About {
    /// What the user gains.
    pub summary: &'static str,
    /// What the user sees without it.
    pub symptom: &'static str,
    /// The texts of the errors that the user would search for. A hang or a wrong result has none.
    pub errors: &'static [&'static str],
    /// Where it applies, in words.
    pub applies_to: &'static str,
    /// What it leaves alone or cannot cure.
    pub limits: &'static str,
    /// The upstream release that makes it needless, as far as is known.
    pub upstream: &'static str,
    /// Upstream reports.
    pub links: &'static [&'static str],
    /// A grade for each vendor that it covers.
    pub evidence: &'static [Evidence],
}

/// How much has been seen of a fault and its cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Grade {
    Hardware,
    Reproduced,
    Modelled,
}

impl Grade {
    /// The strongest first.
    pub const ALL: [Self; 3] = [Self::Hardware, Self::Reproduced, Self::Modelled];

    /// What the grade promises.
    pub const fn meaning(self) -> &'static str {
        match self {
            Self::Hardware => "the fault and the cure were both seen on a real GPU",
            Self::Reproduced => {
                "the fault and the cure were both seen in the real, unmodified vendor or \
                 framework binary, over simulated hardware"
            }
            Self::Modelled => "the fault exists here only as a model made from public reports",
        }
    }

    /// Its name.
    pub const fn word(self) -> &'static str {
        match self {
            Self::Hardware => "hardware",
            Self::Reproduced => "reproduced",
            Self::Modelled => "modelled",
        }
    }
}

/// A fix's grade for one vendor.
#[derive(Debug, Serialize)]
pub struct Evidence {
    /// Whose software.
    pub vendor: &'static str,
    /// How much was seen.
    pub grade: Grade,
    /// Where it was seen.
    pub seen_on: &'static str,
}

impl Evidence {
    pub(super) const ON_EVERY_HIP: Self = Self {
        vendor: "AMD",
        grade: Grade::Reproduced,
        seen_on: "HIP 5.7.1, 6.0.2, 6.1.0, 6.3.3, 6.4.3 and 7.2.4",
    };
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} on {}", self.vendor, self.grade.word(), self.seen_on)
    }
}
