use std::io;
use std::path::{Path, PathBuf};

use crate::MAX_NODES;

/// A file that keeps the machine from being read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    /// The file or directory at fault.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// It is missing or unreadable.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It exceeds this many bytes.
    #[error("larger than {0} bytes")]
    TooLarge(usize),
    /// The directory has more than [`MAX_NODES`] entries.
    #[error("more than {MAX_NODES} nodes")]
    TooManyNodes,
    /// It ends early.
    #[error("truncated")]
    Truncated,
    /// It lacks a property that nothing can stand in for.
    #[error("has no `{0}` line")]
    Missing(&'static str),
    /// A property's value is not a number, or is out of range.
    #[error("`{0}` is not a valid number")]
    BadValue(&'static str),
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error { path: path.to_owned(), cause: self }
    }
}
