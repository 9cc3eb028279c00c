//! Reads the kernel's small text files, without trusting that they are small, or files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::plain_file::read_start;
use crate::{Cause, MAX_FILE_BYTES, MAX_NODES};

/// A folder's entries, in no order. A folder that is missing has none.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>, Cause> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.take(MAX_NODES + 1),
    };
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, Cause>>()?;
    if paths.len() > MAX_NODES { Err(Cause::TooManyNodes) } else { Ok(paths) }
}

pub(crate) fn read(path: &Path) -> Result<String, Cause> {
    read_at_most(path, MAX_FILE_BYTES)
}

/// A whole file of lines.
pub(crate) fn read_at_most(path: &Path, bytes: usize) -> Result<String, Cause> {
    let text = read_start(path, bytes + 1)?;
    if text.len() > bytes {
        return Err(Cause::TooLarge(bytes));
    }
    if !text.ends_with(b"\n") {
        return Err(Cause::Truncated);
    }
    Ok(String::from_utf8(text).map_err(io::Error::other)?)
}
