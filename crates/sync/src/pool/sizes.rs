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
    request.next_multiple_of(STEP)
}

/// The start of the next bin, unless it is at one. Such a block also serves slightly larger requests.
pub fn generous(request: usize) -> usize {
    let size = exact(request);
    size.next_multiple_of(1 << (size.ilog2() - BIN_BITS))
}

/// Whether rounding up wastes too little to think about.
pub fn is_small(request: usize) -> bool {
    request <= 2 * MIB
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
    let doublings = (size | STEP).ilog2();
    let within = (size >> (doublings - BIN_BITS)) & ((1 << BIN_BITS) - 1);
    ((doublings - STEP.ilog2()) << BIN_BITS) as usize + within
}

/// The most to keep from the vendor, for a program that has had `peak` bytes live.
pub fn bound(peak: usize) -> usize {
    peak + peak / 4 + 56 * MIB
}
