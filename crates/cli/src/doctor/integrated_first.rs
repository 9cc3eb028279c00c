//! Most programs compute on GPU 0, and the kernel often lists a CPU's own GPU first.

use gpushim_plan::Version;
use gpushim_plan::devices::Vendor;

use crate::survey::Survey;

/// A program may well choose its GPU, so this is no problem.
pub fn note(survey: &Survey, hip: Version) -> Option<String> {
    let listing = survey.listing_with_us(Vendor::Amd, hip);
    let shown = listing.shown();
    let first = shown.first().filter(|first| first.specs.integrated)?;
    let card = shown.iter().find(|device| !device.specs.integrated)?;
    Some(format!(
        "HIP's GPU 0 is the integrated one at {}, so a program may use it in place of the card at \
         {}. To leave it out: gpushim run --devices discrete -- PROGRAM",
        first.pci, card.pci
    ))
}
