//! Imports. As a module starts, we rebind each import that the loader resolved to one of our
//! exports.
//!
//! A function is bound to a thunk, which leads to the runtime that the loader would have chosen for
//! that module. Our exports must not change anything else: a variable that shares a name with one
//! is bound to its real definition, and a weak reference that nothing else defines becomes null.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, iter, ptr};

use gpushim_abi::Function;

use super::our_code::our_code;
use super::wiring;
use gpushim_host::arch::{RELOCATIONS, Thunk};
use gpushim_host::loader::arrivals::Arrivals;
use gpushim_host::loader::elf::{Kind, Relocation};
use gpushim_host::loader::load::{self, Found, Load};
use gpushim_host::loader::modules::Module;
use gpushim_host::loader::{holds, imports};
use gpushim_host::log::debug;

/// A relocation that names one of our exports.
struct Reference {
    place: Relocation,
    function: Function,
    how: How,
}

#[derive(PartialEq)]
enum How {
    /// It holds our export's address.
    Bound,
    /// The loader would fill it at the first call.
    Lazy,
    /// It is the program's copy of a variable.
    Copied,
}

/// Whether `module` has anything to bind. Asked of every module, so it allocates nothing.
pub fn is_wanted(module: &Module) -> bool {
    let mut is_wanted = false;
    each_reference(module, |_| is_wanted = true);
    is_wanted
}

/// Functions are left as they are unless we `can_route`.
///
/// # Safety
/// This thread is still starting the module for which `arrivals` was reported.
#[cold]
pub unsafe fn bind(arrivals: Arrivals, can_route: bool) {
    let bind_all = |load: &Load| {
        for module in load.members() {
            if let Err(error) = bind_module(load, &module, can_route) {
                debug!("{} keeps calling our exports: {error}", module.path().display());
            }
        }
    };
    // SAFETY: the caller's promise.
    unsafe { load::each(arrivals, bind_all) };
    HAS_COPIED.store(true, Relaxed);
}

/// The program's variables get their first values once.
static HAS_COPIED: AtomicBool = AtomicBool::new(false);

fn bind_module(load: &Load, module: &Module, can_route: bool) -> io::Result<()> {
    let mut references = Vec::new();
    each_reference(module, |reference| references.push(reference));
    references.retain(|reference| imports::is_data(module, reference.place.address));

    let (mut changes, mut copies) = (Vec::new(), Vec::new());
    for Reference { place, function, how } in references {
        let (name, version) = (function.symbol(), module.dynamic.version(place.symbol));
        let found = match how {
            How::Bound => load.behind_us(name, version),
            How::Lazy => load.lazily_behind_us(name, version),
            How::Copied => load.original_of_copy(name, version),
        };
        let address = match found {
            Some(found) if how == How::Copied => {
                copies.push((place, found));
                None
            }
            Some(found) if found.definition.kind == Kind::Variable => {
                Some(found.definition.address)
            }
            Some(found) => can_route.then(|| replacement_for(load, function, &found, version)),
            // Anything else keeps our export, which may yet find a runtime.
            None => {
                let is_tested = how == How::Bound && place.kind != RELOCATIONS.call;
                (is_tested && module.dynamic.is_weak(place.symbol) && load.is_certain).then_some(0)
            }
        };
        changes.extend(address.map(|address| (place.address, address.wrapping_add(place.addend))));
        if let Some(found) = found.filter(|found| found.can_be_unloaded) {
            holds::add(module, &found.module, load.starts_to_await(&found.module));
        }
    }
    // SAFETY: each word gets what the loader would have put there, or a thunk that leads to it.
    unsafe { imports::write(module, &changes) }?;
    copies.iter().try_for_each(|(place, original)| copy_again(module, place, original))
}

/// What to call in place of `found`.
fn replacement_for(
    load: &Load,
    function: Function,
    found: &Found,
    version: Option<&CStr>,
) -> usize {
    let address = found.definition.address;
    // SAFETY: all of a load is relocated before any of it starts.
    let target = unsafe { found.definition.resolved() };
    // If that is another interposer, the runtime that matters is the one behind it.
    let marker = function.api().marker();
    let behind = || load.behind_us(marker, version).or_else(|| load.behind_us(marker, None));
    let runtime = found.module.function(marker).or_else(|| Some(behind()?.definition.address));
    wiring::import_of(function, target, runtime.unwrap_or(address))
}

fn copy_again(program: &Module, place: &Relocation, original: &Found) -> io::Result<()> {
    let copy = program.dynamic.defined(place.symbol).filter(|_| !HAS_COPIED.load(Relaxed));
    let Some(copy) = copy else { return Ok(()) };
    let (from, size) = (original.definition.address, copy.size.min(original.definition.size));
    imports::with_writable(program, iter::once(copy.address..copy.address + copy.size), || {
        // SAFETY: both variables are as long as their symbols say, and nothing has used them yet.
        unsafe {
            ptr::write_bytes(copy.address as *mut u8, 0, copy.size);
            ptr::copy_nonoverlapping(from as *const u8, copy.address as *mut u8, size);
        }
    })
}

/// Filters by the value in each entry first, so that it reads few names: PyTorch has hundreds of
/// thousands.
#[inline(always)]
fn each_reference(module: &Module, mut visit: impl FnMut(Reference)) {
    let (ours, own, dynamic) = (our_code(), module.extent(), module.dynamic);
    if own.start == ours.start {
        return;
    }
    for table in dynamic.relocations_by_table() {
        for place in table {
            let is_call = place.kind == RELOCATIONS.call;
            let how = if is_call || [RELOCATIONS.address, RELOCATIONS.word].contains(&place.kind) {
                // SAFETY: each of those kinds fills a word.
                match unsafe { imports::read(place.address) }.wrapping_sub(place.addend) {
                    value if ours.contains(&value) => How::Bound,
                    // Until its first call, an entry leads back into the module's own PLT.
                    value if is_call && own.contains(&value) => How::Lazy,
                    _ => continue,
                }
            } else if place.kind == RELOCATIONS.copy {
                How::Copied
            } else {
                continue;
            };
            if Function::may_have_initials(dynamic.initials(place.symbol))
                && let Some(reference) = confirm(module, place, how)
            {
                visit(reference);
            }
        }
    }
}

#[inline(never)]
fn confirm(module: &Module, place: Relocation, how: How) -> Option<Reference> {
    let function = Function::exported_as(module.dynamic.name(place.symbol))?;
    // SAFETY: all but a copy are words.
    let value = || unsafe { imports::read(place.address) };
    let is_settled = match how {
        How::Bound => Thunk::is_at(value().wrapping_sub(place.addend)),
        How::Lazy => module.dynamic.defined(place.symbol).is_some_and(|own| own.address == value()),
        How::Copied => false,
    };
    (!is_settled).then_some(Reference { place, function, how })
}
