//! The ways out that run no exit handler and no destructor: `abort` and `_exit` leave the process,
//! and `longjmp` leaves a call. They are hooked only once somebody wants to know.

use std::process;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gpushim_host::arch::{Frame, diverted};
use gpushim_host::loader::modules;
use gpushim_host::{contain, fork};
use gpushim_plan::ending::Way;

use super::hangs::threads;
use super::libc_imports::{self, Hook};
use super::report;

static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static BEFORE_FAILURE: OnceLock<fn()> = OnceLock::new();

/// Each hook runs its action, and then jumps to the original with the stack as it came.
macro_rules! hooks {
    ($($name:literal => $action:ident,)*) => {
        [$({
            static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
            diverted!(hook => router);
            extern "C" fn router(frame: &mut Frame) -> usize {
                $action(frame);
                ORIGINAL.load(Relaxed)
            }
            Hook { name: $name, original: &ORIGINAL, address: hook as *const () as usize }
        }),*]
    };
}

/// Inlined, the table would be static data, and cost every process its relocations.
#[inline(never)]
fn hooks() -> [Hook; 9] {
    hooks! {
        c"abort" => aborting,
        c"__assert_fail" => aborting,
        c"_exit" => exiting,
        c"_Exit" => exiting,
        c"quick_exit" => exiting,
        c"longjmp" => jumping,
        c"_longjmp" => jumping,
        c"siglongjmp" => jumping,
        c"__longjmp_chk" => jumping,
    }
}

/// Hooks every module, and those to come. It takes the loader's list lock.
pub fn watch() {
    if IS_WATCHING.load(SeqCst) {
        return;
    }
    modules::with_all(|all| {
        let hooks = hooks();
        libc_imports::find_originals(&hooks, all);
        IS_WATCHING.store(true, SeqCst);
        // SAFETY: each hook passes its call on unchanged.
        all.iter().for_each(|module| unsafe { libc_imports::redirect(&hooks, module) });
    });
}

#[inline]
pub fn module_starting(address: usize) {
    #[cold]
    fn hook(address: usize) {
        // SAFETY: as above.
        modules::with_one(address, |module| unsafe { libc_imports::redirect(&hooks(), module) });
    }
    if IS_WATCHING.load(SeqCst) {
        hook(address);
    }
}

/// Has `last_words` run before the process ends in failure through a hook. A signal handler or a
/// child of `vfork` may be the caller.
pub fn before_failure(last_words: fn()) {
    fork::postponed(|| BEFORE_FAILURE.get_or_init(|| last_words));
}

fn aborting(_: &Frame) {
    ending(Way::ABORT);
}

fn exiting(frame: &Frame) {
    ending(Way::Status(frame.registers[0] as u8));
}

fn ending(way: Way) {
    if let Some(last_words) = BEFORE_FAILURE.get().filter(|_| way != Way::SUCCESS) {
        last_words();
    }
    // A child that has no report must touch none of our locks, which it may have inherited held.
    if report::is_kept_by(process::id()) {
        contain(|| report::end(Some(way)));
    }
}

/// Where the jump leads cannot be read. If that is within the call, we only miss its rest.
fn jumping(_: &Frame) {
    threads::abandon_call();
}
