//! Tells from its files whether the loader will keep our library out of a program.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{mem, ptr};

use gpushim_machine::libraries::{Flaw, Library, file_name};
use gpushim_machine::plain_file;
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, elf};

use crate::access;
use crate::driver_library::find_program;

/// The kernel's limits on a `#!` line, and on scripts that are each other's interpreters.
const FIRST_LINE_BYTES: usize = 256;
const MAX_SCRIPTS: usize = 5;

const WITHOUT_US: &str = "It runs without gpushim";

/// `None` also for a program that cannot be run at all, if `exec` gives the right reason for that.
pub fn why(name: &OsStr) -> Option<String> {
    let program = find_program(name)?;
    let mut file = program.clone();
    for _ in 0..=MAX_SCRIPTS {
        if file != program && !file.exists() {
            let has_cr = file.as_os_str().as_bytes().contains(&b'\r');
            let hint = if has_cr { "; the script has Windows line ends" } else { "" };
            return Some(format!(
                "{program:?} is a script for {file:?}, which does not exist{hint}"
            ));
        }
        if !file.is_file() || access::check(&file, libc::X_OK).is_err() {
            return None;
        }
        let Some(interpreter) = interpreter_of(&file) else {
            let fault = privilege(&file).or_else(|| build(&file))?;
            return Some(match file == program {
                true => format!("{program:?} {fault}"),
                false => format!("{program:?} is a script for {file:?}, which {fault}"),
            });
        };
        file = interpreter;
    }
    None
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let start = plain_file::read_start(script, FIRST_LINE_BYTES).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let mut words = words.map(OsStr::from_bytes).filter(|&word| word != "-S");
    let first = PathBuf::from(words.next()?);
    // `env` passes the variables on, and the program that it names does the work.
    let named = words.next().filter(|_| first.ends_with("env")).and_then(find_program);
    Some(named.unwrap_or(first))
}

/// The loader ignores `LD_PRELOAD` only if the program would really gain something.
fn privilege(file: &Path) -> Option<String> {
    let (about, path) = (file.metadata().ok()?, CString::new(file.as_os_str().as_bytes()).ok()?);
    // SAFETY: the strings are C's, zeros are a valid record, and a size of zero stores nothing.
    let (user, group, may_change_ids, has_capabilities, is_nosuid) = unsafe {
        let mut mount: libc::statvfs = mem::zeroed();
        (
            libc::getuid(),
            libc::getgid(),
            libc::prctl(libc::PR_GET_NO_NEW_PRIVS, 0_usize, 0_usize, 0_usize, 0_usize) != 1,
            libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), ptr::null_mut(), 0) > 0,
            libc::statvfs(path.as_ptr(), &mut mount) == 0 && mount.f_flag & libc::ST_NOSUID != 0,
        )
    };
    let sets = |bits| may_change_ids && about.mode() & bits == bits;
    let what = match () {
        () if is_nosuid => return None,
        () if sets(libc::S_ISUID) && about.uid() != user => "is setuid",
        () if sets(libc::S_ISGID | libc::S_IXGRP) && about.gid() != group => "is setgid",
        () if has_capabilities && user != 0 => "has file capabilities",
        () => return None,
    };
    Some(format!(
        "{what}, so the loader removes LD_PRELOAD. {WITHOUT_US}, and so do the programs that it \
         starts; put `gpushim run` after it, or use a copy without that privilege"
    ))
}

fn build(file: &Path) -> Option<String> {
    let library = Library::read(file);
    if matches!(library, Err(Flaw::OtherMachine)) {
        let ours = std::env::consts::ARCH;
        return Some(format!("is built for another architecture than 64-bit {ours}. {WITHOUT_US}"));
    }
    let Some(loader) = loader_of(file)? else {
        // The loader itself names none, and does obey the variable.
        let soname = library.ok().and_then(|library| library.soname).unwrap_or_default();
        return (!soname.starts_with("ld-linux")).then(|| {
            format!(
                "is statically linked, so nothing can be preloaded into it. {WITHOUT_US}; \
                 dynamic programs that it starts are covered"
            )
        });
    };
    let others = [("ld-musl", "musl"), ("ld-uClibc", "uClibc"), ("ld64-uClibc", "uClibc")];
    let (_, libc) = others.iter().find(|(start, _)| file_name(&loader).starts_with(start))?;
    Some(format!(
        "is linked to {libc}, and gpushim needs glibc. It may fail to start; run it without gpushim"
    ))
}

/// The loader that `file` names, if any. The outer `None` is for a file that is no ELF program.
fn loader_of(file: &Path) -> Option<Option<PathBuf>> {
    let data = &ReadCache::new(File::open(file).ok()?);
    let header = elf::FileHeader64::<LittleEndian>::parse(data).ok()?;
    let segments = header.program_headers(LittleEndian, data).ok().filter(|all| !all.is_empty())?;
    let name = segments.iter().find_map(|one| one.interpreter(LittleEndian, data).transpose());
    Some(name.transpose().ok()?.map(|name| OsStr::from_bytes(name).into()))
}
