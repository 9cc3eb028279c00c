//! Finds the section in which a compiler keeps GPU code.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use crate::libraries::section_in_file;

/// The open file, and where in it the section called `name` lies. `None` if the file is no sound
/// library or program, or has no such section.
pub fn find(path: &Path, name: &str) -> Option<(File, Range<u64>)> {
    let range = section_in_file(path, name)?;
    Some((File::open(path).ok()?, range))
}
