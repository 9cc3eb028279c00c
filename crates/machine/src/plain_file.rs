//! Reads files and folders without trusting that they are small, or files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::MAX_FILE_BYTES;

/// No more than the first `bytes` of a file.
pub fn read_start(path: &Path, bytes: usize) -> io::Result<Vec<u8>> {
    // Without O_NONBLOCK, a pipe in the file's place would hang the program.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut text = Vec::with_capacity(MAX_FILE_BYTES);
    file.take(bytes as u64).read_to_end(&mut text)?;
    Ok(text)
}

/// The same as text. A file that cannot be read has none.
pub fn text_start(path: &Path, bytes: usize) -> String {
    String::from_utf8_lossy(&read_start(path, bytes).unwrap_or_default()).into_owned()
}

/// The whole of a regular file that has no more than `bytes`.
pub fn read(path: &Path, bytes: usize) -> io::Result<Vec<u8>> {
    match fs::metadata(path)? {
        about if !about.is_file() => Err(io::Error::other("it is not a file")),
        about if about.len() > bytes as u64 => {
            Err(io::Error::other(format!("it has more than {} MiB", bytes >> 20)))
        }
        _ => read_start(path, bytes),
    }
}

/// What `folder` holds, by name. Nothing, if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
