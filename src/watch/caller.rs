//! Names the code that a return address is in. It asks the kernel and reads the module's file, so
//! it needs none of the loader's locks, and also finds functions that are not exported.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gpushim_plan::hang::Caller;
use gpushim_plan::maps;
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr, Elf64_Sym};

const SHT_SYMTAB: u32 = 2;
const SHT_DYNSYM: u32 = 11;
const STT_FUNC: u8 = 2;
const MAX_NAME: usize = 1024;

pub fn at(return_address: usize) -> Option<Caller> {
    // A call that ends its function returns to the next one.
    let call = return_address.checked_sub(1)? as u64;
    let maps = fs::read("/proc/self/maps").ok()?;
    let mapping = maps::files(&maps).find(|mapping| mapping.addresses.contains(&call))?;
    let offset = call - mapping.addresses.start + mapping.offset;
    let file = File::open(Path::new(OsStr::from_bytes(mapping.path))).ok();
    Some(Caller {
        library: String::from_utf8_lossy(mapping.path).into_owned(),
        offset,
        symbol: file.and_then(|file| function_at(&file, offset)),
    })
}

fn function_at(file: &File, offset: u64) -> Option<String> {
    let header: Elf64_Ehdr = records(file, 0, 1).next()?;
    let holds = |start: u64, size, at: u64| at.checked_sub(start).is_some_and(|past| past < size);
    let segment = records::<Elf64_Phdr>(file, header.e_phoff, header.e_phnum.into())
        .find(|s| s.p_type == libc::PT_LOAD && holds(s.p_offset, s.p_filesz, offset))?;
    let address = segment.p_vaddr.checked_add(offset - segment.p_offset)?;

    let sections: Vec<Elf64_Shdr> = records(file, header.e_shoff, header.e_shnum.into()).collect();
    let first = |kind| sections.iter().find(|section| section.sh_type == kind);
    [SHT_DYNSYM, SHT_SYMTAB].into_iter().filter_map(first).find_map(|table| {
        let count = table.sh_size / size_of::<Elf64_Sym>() as u64;
        let symbol = records::<Elf64_Sym>(file, table.sh_offset, count)
            .find(|s| s.st_info & 0xf == STT_FUNC && holds(s.st_value, s.st_size, address))?;
        let names = sections.get(table.sh_link as usize)?;
        // The last byte stays zero, and ends a name that is too long.
        let mut name = [0; MAX_NAME + 1];
        let start = names.sh_offset.checked_add(symbol.st_name.into())?;
        file.read_at(&mut name[..MAX_NAME], start).ok()?;
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
    })
}

/// # Safety
/// Any bytes are a value of the type.
unsafe trait Record {}
// SAFETY: it is all integers.
unsafe impl Record for Elf64_Ehdr {}
// SAFETY: it is all integers.
unsafe impl Record for Elf64_Phdr {}
// SAFETY: it is all integers.
unsafe impl Record for Elf64_Shdr {}
// SAFETY: it is all integers.
unsafe impl Record for Elf64_Sym {}

/// A table of the file, as far as it can be read. It comes in batches: some have millions of rows.
fn records<T: Record>(file: &File, start: u64, count: u64) -> impl Iterator<Item = T> {
    const BATCH: u64 = 4096;
    let size = size_of::<T>();
    let batch = move |first: u64| {
        let mut bytes = vec![0; BATCH.min(count - first) as usize * size];
        file.read_exact_at(&mut bytes, start.checked_add(first * size as u64)?).ok()?;
        // SAFETY: the chunk is as long as a `T`, and any bytes are one.
        let record = |chunk: &[u8]| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() };
        Some(bytes.chunks_exact(size).map(record).collect::<Vec<_>>())
    };
    (0..count).step_by(BATCH as usize).map_while(batch).flatten()
}
