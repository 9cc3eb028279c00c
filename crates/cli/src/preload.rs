//! The loader's list of libraries to put into a program, and the paths that it cannot hold.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::library;
use crate::system::SYSTEM;

/// The loader splits `LD_PRELOAD` at these, and has no way to quote them.
const SEPARATORS: &[u8] = b": ";
/// It replaces these after a `$`, which cannot be quoted either.
const TOKENS: [&str; 3] = ["ORIGIN", "LIB", "PLATFORM"];

/// `library` if there is one, then all that was there except copies of ours.
pub fn list(library: Option<&Path>, earlier: &OsStr) -> Result<OsString, String> {
    if let Some(why) = library.and_then(why_split) {
        return Err(why);
    }
    let ours = library.map(|library| library.as_os_str().as_bytes());
    let entries = earlier.as_bytes().split(|byte| SEPARATORS.contains(byte));
    let others = entries.filter(|entry| {
        !entry.is_empty() && !Path::new(OsStr::from_bytes(entry)).ends_with(library::FILE_NAME)
    });
    Ok(OsString::from_vec(ours.into_iter().chain(others).collect::<Vec<_>>().join(&b':')))
}

/// Why the list cannot name `library`.
pub fn why_not(library: &Path) -> Option<String> {
    why_split(library).or_else(|| {
        let token = token_in(&library.to_string_lossy())?;
        Some(refusal(library, &format!("`${token}`")))
    })
}

fn why_split(library: &Path) -> Option<String> {
    let is_split = library.as_os_str().as_bytes().iter().any(|byte| SEPARATORS.contains(byte));
    is_split.then(|| refusal(library, "a blank or a colon"))
}

fn token_in(path: &str) -> Option<&'static str> {
    let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    TOKENS.into_iter().find(|token| {
        path.contains(&format!("${{{token}}}"))
            || path.split(&format!("${token}")).skip(1).any(|rest| !goes_on(rest))
    })
}

fn refusal(library: &Path, what: &str) -> String {
    format!(
        "{} cannot name {library:?}, as it has {what} in it; move gpushim to a folder without one",
        SYSTEM.preload
    )
}
