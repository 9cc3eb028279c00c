//! What the loaded modules tell about the one that asks for a library.

use std::ffi::CStr;
use std::path::PathBuf;
use std::slice;

use super::library::{Family, Library, stem_and_major};
use gpushim_host::loader::modules::{self, Module};

pub struct Caller {
    /// The major version of CUDA that it was built for, if that shows.
    pub cuda_major: Option<u32>,
    /// Whether it is known to fail without the library. Any other may be only probing.
    pub depends_on_it: bool,
    /// The loaded files that are parts of the library.
    pub siblings: Vec<PathBuf>,
    /// Its own file, and then every other module's.
    pub files: Vec<PathBuf>,
}

impl Caller {
    pub fn at(address: usize, wanted: Library) -> Option<Self> {
        modules::with_all(|modules| {
            let caller = modules.iter().find(|module| module.holds(address))?;
            let is_part = |module: &Module| Library::of_file(name(module)) == Some(wanted);
            // CTranslate2 4.4 and 4.5 bundle a renamed copy of cuDNN's main library, but none of
            // the parts that it opens. Those can only come from another folder.
            let is_lone_front = is_part(caller) && name(caller).starts_with("libcudnn-");
            let siblings = modules.iter().filter(|module| is_part(module));
            let siblings = siblings.filter(|m| !(is_lone_front && m.extent() == caller.extent()));
            Some(Self {
                cuda_major: cuda_major(caller, modules, wanted.family),
                depends_on_it: is_lone_front || name(caller).starts_with("libctranslate2"),
                siblings: siblings.map(|module| module.path().into()).collect(),
                files: [caller].into_iter().chain(modules).map(|m| m.path().into()).collect(),
            })
        })
    }
}

fn name<'a>(module: &Module<'a>) -> &'a str {
    let soname = module.dynamic.soname().and_then(|soname| soname.to_str().ok());
    soname.or_else(|| module.path().file_name()?.to_str()).unwrap_or_default()
}

fn cuda_major(caller: &Module, modules: &[Module], wanted: Family) -> Option<u32> {
    let links_caller = |user: &&Module| user.dynamic.needed().any(|name| caller.answers_to(name));
    // cuDNN's main library opens its parts on behalf of the modules that link it.
    let askers = || [caller].into_iter().chain(modules.iter().filter(links_caller));
    let mut linked = askers().flat_map(|module| module.dynamic.needed());
    let linked = linked.find_map(|name| major_of_toolkit(name.to_str().ok()?));
    match wanted {
        // The name that it asks for says the rest, whatever CUDA other modules have brought.
        Family::Cublas => linked,
        Family::Cudnn => linked
            .or_else(|| askers().find_map(major_of_cublas_it_opens))
            .or_else(|| modules.iter().find_map(|module| major_of_toolkit(name(module)))),
    }
}

/// CUDA's major version, if `name` is that of a library whose own version follows it.
fn major_of_toolkit(name: &str) -> Option<u32> {
    let (stem, major) = stem_and_major(name)?;
    ["libcudart", "libcublas", "libcublasLt"].contains(&stem).then_some(major)
}

/// A module with a static CUDA runtime, as CTranslate2 is, shows its version only in this string.
fn major_of_cublas_it_opens(module: &Module) -> Option<u32> {
    const START: &str = "libcublas.so.";
    let constant = |flags: &u32| flags & (libc::PF_R | libc::PF_W) == libc::PF_R;
    module.segments(libc::PT_LOAD).filter(|(_, flags)| constant(flags)).find_map(|(range, _)| {
        // SAFETY: the segment is readable, and stays mapped for as long as we have the module.
        let rest = unsafe {
            let found =
                libc::memmem(range.start as _, range.len(), START.as_ptr().cast(), START.len());
            (!found.is_null())
                .then(|| slice::from_raw_parts(found.cast(), range.end - found.addr()))
        };
        major_of_toolkit(CStr::from_bytes_until_nul(rest?).ok()?.to_str().ok()?)
    })
}
