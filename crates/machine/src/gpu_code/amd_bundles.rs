//! Walks the offload bundles of a `.hip_fatbin` section, of which there is one for each source file.
//! Only their tables are read, so a gigabyte of code costs a few pages.

use std::collections::BTreeSet;
use std::ops::Range;

use gpushim_plan::amd::CodeTarget;
use gpushim_plan::bundle::{self, HEADER_SIZE};

use super::amd_compressed::{self, Compressed};
use crate::limits::{MAX_BUNDLES, MAX_PACKED_BYTES};

/// Each bundle starts at a multiple of this.
const ALIGNMENT: u64 = 4096;

/// Fills the buffer from an offset in the section.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> Option<()>;

/// The targets in a section of `size` bytes, with [`CodeTarget::Unknown`] if some of it cannot be
/// read. Of the compressed bundles, only `samples` are unpacked, at even distances.
pub fn targets(read: Read, size: u64, samples: usize) -> BTreeSet<CodeTarget> {
    let bytes = |range: Range<u64>, most: usize| {
        let mut buffer =
            vec![0; (range.end.min(size).checked_sub(range.start)?).min(most as u64) as usize];
        read(range.start, &mut buffer).map(|()| buffer)
    };
    let (mut found, mut packed) = (BTreeSet::new(), Vec::new());
    let mut walk = || {
        let mut offset = 0;
        for _ in 0..=MAX_BUNDLES {
            if offset >= size {
                return Some(());
            }
            let header = bytes(offset..size, HEADER_SIZE)?;
            let length = if let Some((targets, length)) = bundle::contents(&header) {
                found.extend(targets);
                length
            } else if let Some(Compressed { method, data }) = Compressed::parse(&header) {
                packed.push((method, offset + data.start..offset.checked_add(data.end)?));
                data.end
            } else {
                // The compiler ends a bundle with a zero, which may be all that its last page has.
                header.iter().all(|&byte| byte == 0).then_some(1)?
            };
            let end = offset.checked_add(length).filter(|&end| end <= size)?;
            offset = end.checked_next_multiple_of(ALIGNMENT)?;
        }
        None
    };
    if walk().is_none() {
        return [CodeTarget::Unknown].into();
    }
    for (method, data) in packed.iter().step_by(packed.len().div_ceil(samples.max(1)).max(1)) {
        let start = bytes(data.clone(), MAX_PACKED_BYTES);
        let header = start.and_then(|start| amd_compressed::unpack_start(*method, &start));
        match header.and_then(|header| bundle::contents(&header)) {
            Some((targets, _)) => found.extend(targets),
            None => return [CodeTarget::Unknown].into(),
        }
    }
    found
}
