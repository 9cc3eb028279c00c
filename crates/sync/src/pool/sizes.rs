//! Which blocks serve which requests. A block is never split, so each is one that the vendor knows.

use std::ops::RangeInclusive;

const MIB: usize = 1 << 20;

/// The vendors align a block to half of this.
const STEP: usize = 512;
/// Each doubling has 8 bins.
const BIN_BITS: u32 = 3;

/// No larger request is served, so that no sum of sizes overflows.
pub const LARGEST: usize = 1 << 46;

/// The least that a block for `request` can be.
#[inline(always)]
pub fn exact(request: usize) -> usize {
    (request + (STEP - 1)) & !(STEP - 1)
}

/// The size of a new block. One at the start of a bin also serves somewhat larger requests, but
/// wastes up to an eighth. So a large one, such as weights that fill a GPU, is rounded up only if
/// sizes are seen to drift.
pub fn preferred(request: usize, is_drifting: bool) -> usize {
    let size = match exact(request) {
        size if is_drifting && size <= 8 * MIB => exact(size + size / 4),
        size if is_drifting || size <= 2 * MIB => size,
        size => return size,
    };
    size.next_multiple_of(1 << (size.ilog2() - BIN_BITS))
}

/// The sizes of the blocks that may serve `request`.
#[inline(always)]
pub fn serving(request: usize) -> RangeInclusive<usize> {
    let size = exact(request);
    let waste = if size <= MIB {
        size
    } else if size <= 16 * MIB {
        size / 2
    } else {
        size / 4
    };
    size..=size + waste
}

#[inline(always)]
pub fn bin_of(size: usize) -> usize {
    let size = size.max(STEP);
    let doublings = size.ilog2();
    // The leading bit counts as one doubling more.
    let leading = size >> (doublings - BIN_BITS);
    leading + ((doublings as usize) << BIN_BITS) - ((STEP.ilog2() as usize + 1) << BIN_BITS)
}

/// The most to keep from the vendor, for a program that has had `peak` bytes live.
pub fn bound(peak: usize) -> usize {
    peak + peak / 4 + 56 * MIB
}
