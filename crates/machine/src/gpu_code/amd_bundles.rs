//! Walks the offload bundles of a `.hip_fatbin` section, which has one for each source file.
//! Only their tables are read, so a gigabyte of code costs a few pages.

use std::collections::BTreeSet;
use std::ops::Range;

use gpushim_plan::Version;
use gpushim_plan::amd::{CodeTarget, Isa};
use gpushim_plan::bundle::{self, HEADER_SIZE};

use super::amd_compressed;
use crate::limits::{MAX_BUNDLES, MAX_PACKED_BYTES};

/// Each bundle starts at a multiple of this.
const ALIGNMENT: u64 = 4096;

/// Fills the buffer from an offset in the section.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> Option<()>;

/// What is asked of a file, which decides how much of it is read.
pub struct Question<'a> {
    /// The release that would load it.
    pub hip: Version,
    /// If the first bundle has code for all of these, no other is read.
    pub gpus: &'a [Isa],
    /// How many more compressed bundles to unpack otherwise, at even distances.
    pub samples: usize,
}

/// The targets in a section of `size` bytes. Only [`CodeTarget::Unknown`], if it cannot be read.
pub fn targets(read: Read, size: u64, question: &Question) -> BTreeSet<CodeTarget> {
    Section { read, size }.targets(question).unwrap_or_else(|| [CodeTarget::Unknown].into())
}

struct Section<'a> {
    read: Read<'a>,
    size: u64,
}

enum Bundle {
    Plain(Vec<CodeTarget>),
    Compressed(Range<u64>),
}

impl Section<'_> {
    fn targets(&self, question: &Question) -> Option<BTreeSet<CodeTarget>> {
        let (first, mut offset) = self.bundle_at(0)?;
        let mut found = BTreeSet::from_iter(self.targets_of(first)?);
        let is_served = |&gpu: &Isa| found.iter().any(|code| code.runs_on(gpu, question.hip));
        if question.gpus.iter().all(is_served) {
            return Some(found);
        }
        let mut compressed = Vec::new();
        for count in 1.. {
            if offset >= self.size {
                break;
            }
            let (bundle, next) = self.bundle_at(offset).filter(|_| count < MAX_BUNDLES)?;
            match bundle {
                Bundle::Plain(targets) => found.extend(targets),
                Bundle::Compressed(_) => compressed.push(bundle),
            }
            offset = next;
        }
        // From the end, where a library that was linked in has its code.
        let distance = compressed.len().div_ceil(question.samples.max(1)).max(1);
        for bundle in compressed.into_iter().rev().step_by(distance) {
            found.extend(self.targets_of(bundle)?);
        }
        Some(found)
    }

    /// The bundle at `offset`, and where the next would start.
    fn bundle_at(&self, offset: u64) -> Option<(Bundle, u64)> {
        let header = self.start_of(offset..self.size, HEADER_SIZE)?;
        let (bundle, length) = if let Some((targets, length)) = bundle::contents(&header) {
            (Bundle::Plain(targets), length)
        } else if let Some(data) = amd_compressed::data_after(&header) {
            (Bundle::Compressed(offset + data.start..offset.checked_add(data.end)?), data.end)
        } else {
            // The compiler ends a bundle with a zero, which may be all that its last page has.
            header.iter().all(|&byte| byte == 0).then_some((Bundle::Plain(Vec::new()), 1))?
        };
        let end = offset.checked_add(length).filter(|&end| end <= self.size)?;
        Some((bundle, end.checked_next_multiple_of(ALIGNMENT)?))
    }

    fn targets_of(&self, bundle: Bundle) -> Option<Vec<CodeTarget>> {
        match bundle {
            Bundle::Plain(targets) => Some(targets),
            Bundle::Compressed(data) => {
                amd_compressed::targets(&self.start_of(data, MAX_PACKED_BYTES)?)
            }
        }
    }

    fn start_of(&self, range: Range<u64>, most: usize) -> Option<Vec<u8>> {
        let mut buffer = vec![0; (range.end - range.start).min(most as u64) as usize];
        (self.read)(range.start, &mut buffer).map(|()| buffer)
    }
}
