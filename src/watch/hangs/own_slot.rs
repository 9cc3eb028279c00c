//! Each thread's pointer to its slot.
//!
//! On x86-64, Rust finds a shared library's thread-local variable through `__tls_get_addr`, which
//! takes a dozen instructions more than the descriptors that it uses on aarch64. So there we declare
//! and find this one ourselves, in the way that `gcc -mtls-dialect=gnu2` does.

use super::slots::Slot;

/// Stands in for the slot of a thread that has none yet. It always looks busy, so that the hot
/// path's one test rejects both such a thread and a nested call.
pub static NO_SLOT: Slot = Slot::new(1);

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use by_descriptor::{get, set};
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub use plainly::{get, set};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod by_descriptor {
    use std::arch::{asm, global_asm};
    use std::ptr;

    use super::{NO_SLOT, Slot};

    global_asm!(
        ".pushsection .tdata.gpushim_own_slot, \"awT\", @progbits",
        ".balign 8",
        ".globl gpushim_own_slot",
        ".hidden gpushim_own_slot",
        "gpushim_own_slot: .8byte {}",
        ".popsection",
        sym NO_SLOT,
    );

    /// Runs `$access` with the variable at `%fs:(%rax)`. The loader's function must keep every other
    /// register, but before glibc 2.40 it could lose the vector ones.
    macro_rules! with_variable {
        ($access:literal, $($operands:tt)*) => {
            asm!(
                "leaq gpushim_own_slot@tlsdesc(%rip), %rax",
                "call *gpushim_own_slot@tlscall(%rax)",
                $access,
                $($operands)*,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
                out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
                out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
                options(att_syntax),
            )
        };
    }

    #[inline(always)]
    pub fn get() -> &'static Slot {
        let slot: *const Slot;
        // SAFETY: it reads this thread's variable, which only ever points at a static slot.
        unsafe {
            with_variable!("movq %fs:(%rax), {}", lateout(reg) slot, out("rax") _);
            &*slot
        }
    }

    pub fn set(slot: &'static Slot) {
        let slot = ptr::from_ref(slot);
        // SAFETY: it writes this thread's variable.
        unsafe { with_variable!("movq {}, %fs:(%rax)", in(reg) slot, out("rax") _) };
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
mod plainly {
    use std::cell::Cell;

    use super::{NO_SLOT, Slot};

    thread_local! {
        static OWN: Cell<&'static Slot> = const { Cell::new(&NO_SLOT) };
    }

    #[inline(always)]
    pub fn get() -> &'static Slot {
        OWN.get()
    }

    pub fn set(slot: &'static Slot) {
        OWN.set(slot);
    }
}
