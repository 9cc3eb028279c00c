//! Reads a shared library without loading it, and no more of it than is asked: some are gigabytes.
//!
//! Any number of a file's entries can point at one long string. So each table is read once, and a
//! name is compared in place or cut short, and the cost stays in proportion to the file's size.

use std::ffi::CStr;
use std::fs::File;
use std::path::Path;

use object::elf::{DT_NEEDED, Dyn64, FileHeader64, SHT_DYNAMIC, SHT_DYNSYM, Sym64};
use object::read::ReadCache;
use object::read::elf::{Dyn, FileHeader, SectionHeader, Sym};
use object::{Endianness, Pod};

type Header = FileHeader64<Endianness>;
type Section = <Header as FileHeader>::SectionHeader;

const ENDIAN: Endianness = Endianness::Little;
/// No file has a longer one.
const MAX_NAME: usize = 255;

struct Library<'a> {
    data: &'a ReadCache<File>,
    header: &'a Header,
    sections: &'a [Section],
}

/// `None` unless `path` is a sound 64-bit library.
fn read<T>(path: &Path, ask: impl FnOnce(Library) -> Option<T>) -> Option<T> {
    // Opening a pipe would wait for a writer.
    let data = &ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
    let header = Header::parse(data).ok()?;
    ask(Library { data, header, sections: header.section_headers(ENDIAN, data).ok()? })
}

impl<'a> Library<'a> {
    fn contents(&self, index: u32) -> Option<&'a [u8]> {
        self.sections.get(index as usize)?.data(ENDIAN, self.data).ok()
    }

    /// The entries of the first section that `is_it`, and the strings that they point into.
    fn table<T: Pod>(&self, is_it: impl Fn(&Section) -> bool) -> Option<(&'a [T], &'a [u8])> {
        let Some(section) = self.sections.iter().find(|section| is_it(section)) else {
            return Some((&[], &[]));
        };
        let entries = section.data_as_array(ENDIAN, self.data).ok()?;
        Some((entries, self.contents(section.sh_link(ENDIAN))?))
    }
}

fn is_at(strings: &[u8], offset: u32, name: &CStr) -> bool {
    strings.get(offset as usize..).is_some_and(|rest| rest.starts_with(name.to_bytes_with_nul()))
}

fn file_name_at(strings: &[u8], offset: usize) -> Option<String> {
    let rest = strings.get(offset..)?;
    let name = CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME + 1)]).ok()?;
    Some(name.to_string_lossy().into_owned())
}

/// Gives `ask` a test of whether the library defines a name.
pub fn with_exports<T>(path: &Path, ask: impl FnOnce(&dyn Fn(&CStr) -> bool) -> T) -> Option<T> {
    read(path, |library| {
        let (symbols, strings) =
            library.table::<Sym64<_>>(|section| section.sh_type(ENDIAN) == SHT_DYNSYM)?;
        let defined = || symbols.iter().filter(|symbol| !symbol.is_undefined(ENDIAN));
        Some(ask(&|name| defined().any(|symbol| is_at(strings, symbol.st_name(ENDIAN), name))))
    })
}

/// Gives `ask` the section that holds a function which the library exports, and its offset there.
pub fn with_code<T>(
    path: &Path,
    function: &CStr,
    ask: impl FnOnce(&[u8], usize) -> Option<T>,
) -> Option<T> {
    read(path, |library| {
        let (symbols, strings) =
            library.table::<Sym64<_>>(|section| section.sh_type(ENDIAN) == SHT_DYNSYM)?;
        let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined(ENDIAN));
        let symbol = defined.find(|symbol| is_at(strings, symbol.st_name(ENDIAN), function))?;
        let section = library.sections.get(usize::from(symbol.st_shndx(ENDIAN).index()?))?;
        let offset = symbol.st_value(ENDIAN).checked_sub(section.sh_addr(ENDIAN))?;
        ask(section.data(ENDIAN, library.data).ok()?, offset as usize)
    })
}

/// The libraries that must be found for it to load.
pub fn needed(path: &Path) -> Option<Vec<String>> {
    read(path, |library| {
        let (tags, strings) =
            library.table::<Dyn64<_>>(|section| section.sh_type(ENDIAN) == SHT_DYNAMIC)?;
        let needed = tags.iter().filter(|tag| tag.d_tag(ENDIAN) == DT_NEEDED);
        Some(needed.filter_map(|tag| file_name_at(strings, tag.d_val(ENDIAN) as usize)).collect())
    })
}

/// The first file name among its constant strings that starts with `prefix` and then a digit.
pub fn versioned_string(path: &Path, prefix: &str) -> Option<String> {
    read(path, |library| {
        let names = library.contents(library.header.shstrndx(ENDIAN, library.data).ok()?)?;
        let is_it = |section: &&Section| is_at(names, section.sh_name(ENDIAN), c".rodata");
        let constants = library.sections.iter().find(is_it)?.data(ENDIAN, library.data).ok()?;
        memchr::memmem::find_iter(constants, prefix)
            .filter(|start| constants.get(start + prefix.len()).is_some_and(u8::is_ascii_digit))
            .find_map(|start| file_name_at(constants, start))
    })
}
