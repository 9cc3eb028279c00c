//! A copy of a library, in memory, that asks for no executable stack.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::{Path, PathBuf};

use object::LittleEndian as Le;
use object::elf::{FileHeader64, PF_R, PF_W, PT_GNU_STACK, ProgramHeader64};
use object::pod::{from_bytes, slice_from_bytes_mut};

use crate::attempt::Error;
use gpushim_host::fork::Shared;

/// A second copy would be a second library, with variables of its own.
static COPIES: Shared<Vec<(PathBuf, CString)>> = Shared::new(Vec::new());

/// The name to open it by.
pub fn copy_of(file: &Path) -> Result<CString, Error> {
    let file = file.canonicalize()?;
    let known = |copies: &Vec<(PathBuf, CString)>| {
        copies.iter().find(|(original, _)| *original == file).map(|(_, name)| name.clone())
    };
    if let Some(name) = COPIES.with(|copies| known(copies)) {
        return Ok(name);
    }
    let mut bytes = fs::read(&file)?;
    clear_flag(&mut bytes).ok_or_else(|| format!("{} has no flag to clear", file.display()))?;
    // The descriptor stays open: the loader goes by names, and its number must not come again.
    let name = CString::new(format!("/proc/self/fd/{}", in_memory(&bytes)?.into_raw_fd()))?;
    Ok(COPIES.with(|copies| {
        known(copies).unwrap_or_else(|| {
            copies.push((file.clone(), name.clone()));
            name
        })
    }))
}

fn clear_flag(bytes: &mut [u8]) -> Option<()> {
    let header: FileHeader64<Le> = *from_bytes(bytes).ok()?.0;
    let table = bytes.get_mut(header.e_phoff.get(Le) as usize..)?;
    let segments: &mut [ProgramHeader64<Le>] =
        slice_from_bytes_mut(table, header.e_phnum.get(Le).into()).ok()?.0;
    let stack = segments.iter_mut().rfind(|segment| segment.p_type.get(Le) == PT_GNU_STACK)?;
    stack.p_flags.set(Le, PF_R | PF_W);
    Some(())
}

fn in_memory(bytes: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let descriptor =
        unsafe { libc::memfd_create(c"gpushim-executable-stack".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and ours alone.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(bytes).map(|()| file)
}
