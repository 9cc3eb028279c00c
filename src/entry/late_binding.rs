//! Imports, in a process that we joined late. The loader has bound them without us, so each is led
//! through us to the function that it has now. One whose function is in doubt is left alone.

use std::ffi::CStr;
use std::io;

use gpushim_abi::Function;
use gpushim_host::arch::{IMPORT_RELOCATIONS, RELOCATIONS};
use gpushim_host::loader::arrivals::Arrivals;
use gpushim_host::loader::elf::{Kind, Relocation};
use gpushim_host::loader::modules::Module;
use gpushim_host::loader::{imports, late, scope};
use gpushim_host::log::debug;

use super::wiring;

/// # Safety
/// This thread is still starting the module for which `arrivals` was reported.
#[cold]
pub unsafe fn bind(arrivals: Arrivals) {
    // SAFETY: after the program's start, a module starts only inside a `dlopen`.
    let all = unsafe { late::all_modules() };
    let Some(ours) = all.iter().find(|module| module.is_ours()) else { return };
    for module in arrivals.among(&all).filter(|module| !module.is_a_shim()) {
        if let Err(error) = (Binder { all: &all, ours, module }).bind() {
            debug!("the calls of {} are not seen: {error}", module.path().display());
        }
    }
}

struct Binder<'m, 'a> {
    all: &'m [Module<'a>],
    ours: &'m Module<'a>,
    module: &'m Module<'a>,
}

impl<'m, 'a> Binder<'m, 'a> {
    fn bind(&self) -> io::Result<()> {
        let dynamic = self.module.dynamic;
        let replacement = |place: Relocation| match dynamic.initials(place.symbol) {
            [b'd', b'l'] => self.loader_hook(place),
            initials if Function::may_have_initials(initials) => self.route(place),
            _ => None,
        };
        let is_pointer = |place: &Relocation| {
            (IMPORT_RELOCATIONS.contains(&place.kind) || place.kind == RELOCATIONS.word)
                && place.addend == 0
        };
        let places = dynamic.all_relocations().filter(is_pointer);
        let changes: Vec<_> =
            places.filter_map(|place| Some((place.address, replacement(place)?))).collect();
        // SAFETY: each word gets a function that leads to the one which it had.
        unsafe { imports::write(self.module, &changes) }
    }

    /// Our `dlopen`, `dlsym` or `dlclose`, if the one behind it is what `place` leads to.
    fn loader_hook(&self, place: Relocation) -> Option<usize> {
        let name = self.module.dynamic.name(place.symbol);
        let next = late::hooked().into_iter().find(|next| next.name() == name)?;
        let (target, owner) = self.target(place, name)?;
        // An interposer's own calls must not come back to it through us.
        let is_ours_to_take = target == next.address() && !owner.holds(place.address);
        is_ours_to_take.then(|| self.ours.function(name))?
    }

    fn route(&self, place: Relocation) -> Option<usize> {
        let function = Function::exported_as(self.module.dynamic.name(place.symbol))?;
        let (target, owner) = self.target(place, function.symbol())?;
        // If that is another interposer, the runtime that matters is the one behind it.
        let marker = function.api().marker();
        let behind = || Some(scope::bind(marker, marker, place.address)?.address);
        let runtime = owner.function(marker).or_else(behind).unwrap_or(target);
        Some(wiring::import_of(function, target, runtime))
    }

    /// The function called `name` that a call through `place` reaches, and its module.
    fn target(&self, place: Relocation, name: &CStr) -> Option<(usize, &'m Module<'a>)> {
        let version = self.module.dynamic.version(place.symbol);
        let defined_at = |address: usize| {
            let owner = self.all.iter().find(|module| module.holds(address))?;
            let found = owner.dynamic.matching(name, version)?;
            let is_it = found.address == address && found.kind == Kind::Function;
            (is_it && !owner.is_a_shim()).then_some((address, owner))
        };
        // SAFETY: each kind that we look at fills a word, and all modules have been relocated.
        let read = || unsafe { imports::read(place.address) };
        let value = imports::is_data(self.module, place.address).then(read)?;
        // Until its first call, a lazy entry leads back into the module's own PLT.
        let may_be_lazy = place.kind == RELOCATIONS.call && self.module.holds(value);
        defined_at(value).or_else(|| {
            let found = may_be_lazy.then(|| late::undisputed_definition(name, place.address))??;
            // The loader would keep the library for this module, and we could not tell it to.
            defined_at(found).filter(|(_, owner)| late::stays_loaded_for(self.module, owner))
        })
    }
}
