//! What the loaded modules tell about the one that asks for a library.

use std::ffi::CStr;
use std::path::PathBuf;
use std::slice;

use gpushim_host::loader::modules::{self, Module};
use gpushim_machine::wheels::Part;

pub struct Caller {
    pub file: PathBuf,
    /// The major version of CUDA that it was built for, if that shows.
    pub cuda: Option<u32>,
    /// Whether it is known to need the library.
    pub depends_on_it: bool,
}

impl Caller {
    /// `wanted` is what it opens, if that is one of NVIDIA's libraries.
    pub fn at(address: usize, wanted: Option<Part>) -> Option<Self> {
        modules::with_all(|modules| {
            let caller = modules.iter().find(|module| module.holds(address))?;
            Some(Self {
                file: caller.path().into(),
                cuda: wanted.and_then(|wanted| cuda_major(caller, modules, wanted)),
                depends_on_it: wanted.is_some_and(|wanted| depends_on(name(caller), wanted)),
            })
        })
    }
}

fn depends_on(caller: &str, wanted: Part) -> bool {
    let is_lone_front = |own: Part| own.is_bundled && own.is_cudnn_front() && own.goes_with(wanted);
    Part::named(caller).is_some_and(is_lone_front)
        || caller.starts_with("libctranslate2")
        || caller.starts_with("libtensorflow") && wanted.component.name() != "tensorrt"
}

fn name<'a>(module: &Module<'a>) -> &'a str {
    let soname = module.dynamic.soname().and_then(|soname| soname.to_str().ok());
    soname.or_else(|| module.path().file_name()?.to_str()).unwrap_or_default()
}

fn cuda_major(caller: &Module, modules: &[Module], wanted: Part) -> Option<u32> {
    let links_caller = |user: &&Module| user.dynamic.needed().any(|name| caller.answers_to(name));
    // cuDNN's main library opens its parts on behalf of the modules that link it.
    let askers = || [caller].into_iter().chain(modules.iter().filter(links_caller));
    let mut linked = askers().flat_map(|module| module.dynamic.needed());
    let linked = linked.find_map(|name| major_of_toolkit(name.to_str().ok()?));
    match wanted.cuda() {
        // The name that it asks for says the rest, whatever CUDA other modules have brought.
        Some(_) => linked,
        None => linked.or_else(|| askers().find_map(major_of_cublas_it_opens)),
    }
}

/// CUDA's major version, if `name` is that of a library whose own version follows it.
fn major_of_toolkit(name: &str) -> Option<u32> {
    Part::named(name)?.cuda()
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
