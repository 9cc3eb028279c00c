//! Puts hooks on what the program's modules import from libc. We do not export those names, or every
//! process would pass through us as it ends.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpushim_host::arch::{IMPORT_RELOCATIONS, RELOCATIONS};
use gpushim_host::loader::elf::Relocation;
use gpushim_host::loader::imports;
use gpushim_host::loader::modules::Module;
use gpushim_host::log::debug;

pub struct Hook {
    pub name: &'static CStr,
    /// Where the hook must pass the call on to.
    pub original: &'static AtomicUsize,
    pub address: usize,
}

/// Finds each hook's original. `modules` are all of the process's.
///
/// Our own import of it will not do. If the program takes that function's address, our import may
/// lead through the program's, and so back to the hook.
pub fn find_originals(hooks: &[Hook], modules: &[Module]) {
    for Hook { name, original, .. } in hooks {
        original.store(modules.iter().find_map(|m| m.function(name)).unwrap_or(0), Relaxed);
    }
}

/// Another thread may still be loading `module`. It is then left alone, until it starts.
///
/// # Safety
/// Each hook can stand in for its original.
pub unsafe fn redirect(hooks: &[Hook], module: &Module) {
    if module.is_a_shim() {
        return;
    }
    let (dynamic, own) = (module.dynamic, module.extent());
    let change = |entry: Relocation| {
        let initials = dynamic.initials(entry.symbol);
        let is_it = |hook: &&Hook| {
            hook.name.to_bytes().starts_with(&initials) && hook.name == dynamic.name(entry.symbol)
        };
        let hook = hooks.iter().find(is_it)?;
        let original = Some(hook.original.load(Relaxed)).filter(|&found| found != 0)?;
        // SAFETY: an import's entry is a word of the module's.
        let value = unsafe { imports::read(entry.address) };
        // Until its first call, an entry leads back into the module's own PLT.
        let is_lazy = entry.kind == RELOCATIONS.call
            && own.contains(&value)
            && dynamic.defined(entry.symbol).is_none();
        ((value == original || is_lazy) && !awaits_sealing(module, entry.address))
            .then_some((entry.address, hook.address))
    };
    let entries = dynamic.all_relocations().filter(|each| IMPORT_RELOCATIONS.contains(&each.kind));
    let changes: Vec<_> = entries.filter_map(change).collect();
    // SAFETY: the caller's promise, and the loader is done with those entries and their pages.
    if let Err(error) = unsafe { imports::write(module, &changes) } {
        debug!("{} keeps its imports from libc: {error}", module.path().display());
    }
}

/// Whether the loader has yet to make `entry` read-only. Our write would do so, under its feet.
fn awaits_sealing(module: &Module, entry: usize) -> bool {
    // SAFETY: sysconf has no preconditions.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut sealed = module.segments(libc::PT_GNU_RELRO);
    sealed.any(|(at, _)| (at.start..at.end & !(page_size - 1)).contains(&entry))
        && is_writable(entry)
}

/// Has the kernel add zero to the word, which fails on a read-only page. Reading `/proc` would need
/// a descriptor, and the process may have run out of those.
fn is_writable(address: usize) -> bool {
    let operation = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    let (nobody, unused) = (0_usize, 0_u32);
    // SAFETY: it changes no memory, and wakes no thread.
    unsafe {
        let unused = ptr::from_ref(&unused);
        libc::syscall(libc::SYS_futex, unused, operation, nobody, nobody, address, add_zero) >= 0
    }
}
