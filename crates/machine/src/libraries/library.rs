//! What the loader reads of a file before it looks at any symbol.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use object::{LittleEndian as Le, elf};

use super::folders::search_list;
use super::reader::{Flaw, Reader};
use super::symbols::Symbols;

const MAX_NEEDED: usize = 512;
const MAX_FOLDERS: usize = 512;

/// A shared library or a program. It keeps no file open.
#[derive(Debug)]
pub struct Library {
    /// As it was found. Links are not resolved, as they are not for `$ORIGIN`.
    pub path: PathBuf,
    /// The name that it answers to once it is loaded.
    pub soname: Option<String>,
    /// The libraries that it links.
    pub needed: Vec<String>,
    /// Searched before `LD_LIBRARY_PATH`, also for what it links. Empty if there is a RUNPATH.
    pub rpath: Vec<PathBuf>,
    /// Searched after `LD_LIBRARY_PATH`, for itself alone.
    pub runpath: Option<Vec<PathBuf>>,
    /// Whether it needs an executable stack.
    pub wants_executable_stack: bool,
    pub(super) skips_system_folders: bool,
    pub(super) binds_now: bool,
    pub(super) identity: (u64, u64),
}

impl Library {
    /// # Errors
    /// If the loader could not use the file either, or it is past a limit.
    pub fn read(path: &Path) -> Result<Self, Flaw> {
        let reader = Reader::open(path)?;
        let tags = reader.tags()?;
        let strings = tags.get(elf::DT_STRTAB).ok_or(Flaw::Damaged)?;
        let absolute = path::absolute(path).map_err(|_| Flaw::Absent)?;
        let folders = |offset| {
            let list = reader.string(strings, offset)?;
            if list.split(|&byte| byte == b':').count() > MAX_FOLDERS {
                return Err(Flaw::TooLarge);
            }
            Ok(search_list(OsStr::from_bytes(list), absolute.parent().unwrap_or(&absolute)))
        };
        let runpath = tags.get(elf::DT_RUNPATH).map(folders).transpose()?;
        let rpath = tags.get(elf::DT_RPATH).filter(|_| runpath.is_none()).map(folders);
        let name = |offset| match reader.text(strings, offset)? {
            name if name.len() > libc::PATH_MAX as usize => Err(Flaw::Damaged),
            name => Ok(name),
        };
        if tags.all(elf::DT_NEEDED).count() > MAX_NEEDED {
            return Err(Flaw::TooLarge);
        }
        let has = |tag, flag: u64| tags.get(tag).is_some_and(|flags| flags & flag != 0);
        let stack = reader.segments(elf::PT_GNU_STACK).last();
        Ok(Self {
            path: path.to_owned(),
            soname: tags.get(elf::DT_SONAME).map(name).transpose()?,
            needed: tags.all(elf::DT_NEEDED).map(name).collect::<Result<_, _>>()?,
            rpath: rpath.transpose()?.unwrap_or_default(),
            runpath,
            // On x86-64, to say nothing is to ask for one.
            wants_executable_stack: stack.map_or(cfg!(target_arch = "x86_64"), |stack| {
                stack.p_flags.get(Le).contains(elf::PF_X)
            }),
            skips_system_folders: has(elf::DT_FLAGS_1, elf::DF_1_NODEFLIB.0),
            binds_now: has(elf::DT_FLAGS_1, elf::DF_1_NOW.0)
                || has(elf::DT_FLAGS, elf::DF_BIND_NOW.0)
                || tags.get(elf::DT_BIND_NOW).is_some(),
            identity: reader.identity,
        })
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        file_name(&self.path)
    }

    /// Opens the file again.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn symbols(&self) -> Result<Symbols, Flaw> {
        Symbols::open(&self.path)
    }
}

/// The last part of `path`, or nothing if that is not text.
pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
