//! `/etc/ld.so.cache`, which `ldconfig` writes.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::limits::MAX_CACHE_BYTES;
use crate::plain_file;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// Before glibc 2.32, a table in this older format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
/// A 64-bit library for glibc on this processor.
const OUR_KIND: usize = if cfg!(target_arch = "aarch64") { 0x0a03 } else { 0x0303 };

/// Each name with its file, best first. A file that cannot be read has none, as for the loader.
pub(super) fn entries(file: &Path) -> Vec<(String, PathBuf)> {
    let bytes = plain_file::read(file, MAX_CACHE_BYTES).unwrap_or_default();
    parse(&bytes).unwrap_or_default()
}

fn parse(mut bytes: &[u8]) -> Option<Vec<(String, PathBuf)>> {
    if bytes.starts_with(OLD_MAGIC) {
        bytes = bytes.get((16 + 12 * word(bytes, 12)?).next_multiple_of(8)..)?;
    }
    let string = |offset: usize| {
        let rest = bytes.get(offset..)?;
        Some(CStr::from_bytes_until_nul(&rest[..rest.len().min(512)]).ok()?.to_bytes())
    };
    let entry = |entry: &[u8]| {
        let (name, path) = (string(word(entry, 4)?)?, string(word(entry, 8)?)?);
        let is_ours = word(entry, 0)? == OUR_KIND;
        is_ours.then(|| (String::from_utf8_lossy(name).into(), OsStr::from_bytes(path).into()))
    };
    let count = bytes.starts_with(MAGIC).then(|| word(bytes, MAGIC.len()))??;
    Some(bytes.get(48..)?.chunks_exact(24).take(count.min(1 << 16)).filter_map(entry).collect())
}

fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}
