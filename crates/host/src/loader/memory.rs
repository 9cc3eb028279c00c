//! How far one can read from a pointer that came without a length.

use std::fs;
use std::ops::Range;

use super::modules;

/// The number of readable bytes from `address` to the end of its segment or mapping.
pub fn readable_from(address: usize) -> usize {
    let in_module = modules::with_one(address, |module| {
        let mut segments = module.segments(libc::PT_LOAD);
        segments.find(|(range, flags)| range.contains(&address) && flags & libc::PF_R != 0)
    });
    let range = in_module.flatten().map(|(range, _)| range).or_else(|| mapping_at(address));
    range.map_or(0, |range| range.end - address)
}

fn mapping_at(address: usize) -> Option<Range<usize>> {
    let readable = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let number = |hex| usize::from_str_radix(hex, 16).ok();
        rest.starts_with('r').then_some(number(start)?..number(end)?)
    };
    let maps = fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().filter_map(readable).find(|at| at.contains(&address))
}
