//! Names the code that a return address is in. It asks the kernel and reads the module's file, so
//! it needs none of the loader's locks, and also finds functions that are not exported.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gpushim_plan::call_site::Caller;
use gpushim_plan::maps;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PT_LOAD, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::read::{ReadCache, ReadRef};

use super::demangler;

/// A longer name is cut short.
const MAX_NAME: u64 = 1024;

pub fn at(return_address: usize) -> Option<Caller> {
    // A call that ends its function returns to the next one.
    let call = return_address.checked_sub(1)? as u64;
    let maps = fs::read("/proc/self/maps").ok()?;
    let mapping = maps::files(&maps).find(|mapping| mapping.addresses.contains(&call))?;
    let offset = call - mapping.addresses.start + mapping.offset;
    let file = File::open(Path::new(OsStr::from_bytes(mapping.path))).ok();
    let symbol = file.and_then(|file| function_at(file, offset));
    Some(Caller {
        library: String::from_utf8_lossy(mapping.path).into_owned(),
        offset,
        demangled: symbol.as_deref().and_then(demangler::demangled),
        symbol,
    })
}

/// Reads the headers, at most two symbol tables and one name, so the cost is linear in the file's
/// size. `object`'s own `SymbolTable` would also read every section that is linked to a table.
fn function_at(file: File, offset: u64) -> Option<String> {
    let data = &ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(data).ok()?;
    let holds = |start: u64, size, at: u64| at.checked_sub(start).is_some_and(|past| past < size);
    let segments = header.program_headers(LE, data).ok()?;
    let segment = segments
        .iter()
        .find(|s| s.p_type(LE) == PT_LOAD && holds(s.p_offset(LE), s.p_filesz(LE), offset))?;
    let address = segment.p_vaddr(LE).checked_add(offset - segment.p_offset(LE))?;

    let sections = header.section_headers(LE, data).ok()?;
    let first = |kind| sections.iter().find(|section| section.sh_type(LE) == kind);
    [SHT_DYNSYM, SHT_SYMTAB].into_iter().filter_map(first).find_map(|table| {
        let symbols: &[Sym64<LE>] = table.data_as_array(LE, data).ok()?;
        let symbol = symbols
            .iter()
            .find(|s| s.st_type() == STT_FUNC && holds(s.st_value(LE), s.st_size(LE), address))?;
        let (names, size) = sections.get(table.sh_link(LE) as usize)?.file_range(LE)?;
        let start = u64::from(symbol.st_name(LE));
        let length = size.checked_sub(start)?.min(MAX_NAME);
        let text = data.read_bytes_at(names.checked_add(start)?, length).ok()?;
        Some(String::from_utf8_lossy(text.split(|&byte| byte == 0).next()?).into_owned())
    })
}
