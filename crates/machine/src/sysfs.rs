//! Reads the kernel's small text files, without trusting that they are small, or files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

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

/// No more than the first `bytes` of a file.
pub(crate) fn read_start(path: &Path, bytes: usize) -> io::Result<Vec<u8>> {
    // Without O_NONBLOCK, a pipe in the file's place would hang the program.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut text = Vec::with_capacity(MAX_FILE_BYTES);
    file.take(bytes as u64).read_to_end(&mut text)?;
    Ok(text)
}
