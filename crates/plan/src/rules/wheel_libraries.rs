//! pip puts cuBLAS and cuDNN where the dynamic loader does not look.

use super::about::{About, Evidence, Grade};
use super::rule::{Remedy, Rule};

pub(super) const RULE: Rule = Rule {
    name: "wheel-libraries",
    runtimes: &[],
    mends_vendors_pool: false,
    remedy: Remedy::Code,
    action: "load pip's copy, with all its parts from the same folder",
};

pub(super) const ABOUT: About = About {
    summary: "cuBLAS and cuDNN that pip installed are found",
    symptom: "CTranslate2 and faster-whisper stop with \"Library libcublas.so.12 is not found or \
              cannot be loaded\", or cuDNN cannot load one of its parts.",
    errors: &["Library libcublas.so.12 is not found or cannot be loaded"],
    applies_to: "A Python process that opens a cuBLAS or cuDNN library by a bare name which the \
                 loader cannot find, when an `nvidia` package has a file of that exact name.",
    limits: "It never loads from the current directory, for another CUDA major version than the \
             caller's, or beside a part that was loaded from elsewhere. Libraries that are linked \
             rather than opened are not covered. The failure of cuDNN's parts has been \
             seen here only in a model.",
    upstream: "Not fixed in CTranslate2 4.9.4.",
    links: &[
        "https://github.com/OHF-Voice/wyoming-faster-whisper/issues/30",
        "https://github.com/OpenNMT/CTranslate2/issues/1826",
    ],
    evidence: &[Evidence {
        vendor: "NVIDIA",
        grade: Grade::Reproduced,
        seen_on: "CTranslate2 4.9.4 with cuBLAS 12.8",
    }],
};
