//! The System V convention. `r11` carries a word and `r10` a router: no C call uses either.

mod calls;

use std::arch::naked_asm;

pub use calls::imports_called;

use super::{Relocations, SHORT_HANDLER_OFFSET, THUNK_COUNT, THUNKS};

pub const ARGUMENT_REGISTERS: usize = 6;

pub const RELOCATIONS: Relocations = Relocations { word: 1, copy: 5, address: 6, call: 7 };

/// Defines `$name` as a jump through a slot: word `$index` of `$slots`, which points at a route.
/// While the slot is not positive, the call goes to `$router`, carrying `$index`.
///
/// The symbol covers only a jump to the rest. The loader prints a warning if it is larger than a
/// program's variable of the same name.
#[macro_export]
macro_rules! slot_export {
    ($name:ident, $slots:path, $index:expr, $router:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "jmp 3f",
                ".cfi_endproc",
                concat!(".pushsection .text.behind.", stringify!($name), ", \"ax\""),
                ".cfi_startproc",
                "3: mov r11, [rip + {slots} + 8 * {index}]",
                "test r11, r11",
                "jle 2f",
                "jmp [r11]",
                "2: mov r11d, {index}",
                "lea r10, [rip + {router}]",
                "jmp {divert}",
                ".cfi_endproc",
                ".popsection",
                slots = sym $slots,
                index = const $index,
                router = sym $router,
                divert = sym $crate::arch::divert,
            )
        }
        const _: $crate::arch::Router = $router;
    };
}

/// Defines `$name` as a function that goes wherever `$router` says.
#[macro_export]
macro_rules! diverted {
    ($(#[$attribute:meta])* $name:ident => $router:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "lea r10, [rip + {router}]",
                "jmp {divert}",
                ".cfi_endproc",
                router = sym $router,
                divert = sym $crate::arch::divert,
            )
        }
        const _: $crate::arch::Router = $router;
    };
}

/// Lays out a `Frame` and points `rdi` at it. Seven pushes also align the stack.
macro_rules! push_frame {
    () => {
        ".irp register, r9, r8, rcx, rdx, rsi, rdi, r11
         push \\register
         .cfi_adjust_cfa_offset 8
         .endr
         mov rdi, rsp"
    };
}

#[unsafe(naked)]
pub extern "C" fn divert() {
    naked_asm!(
        ".cfi_startproc",
        push_frame!(),
        "call r10",
        ".irp register, r11, rdi, rsi, rdx, rcx, r8, r9",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp rax",
        ".cfi_endproc",
    )
}

/// Reached with a route in `r11`. The unwind directives let a C++ exception pass.
#[unsafe(naked)]
pub extern "C" fn intercept<const HANDLER_AT: usize>() {
    naked_asm!(
        ".cfi_startproc",
        push_frame!(),
        "lea rsi, [r11 + {handler} + 8]",
        "call [r11 + {handler}]",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        handler = const HANDLER_AT,
    )
}

/// Reached with a route in `r11`.
#[unsafe(naked)]
pub extern "C" fn pass_route() {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, r11",
        "jmp [r11 + {handler}]",
        ".cfi_endproc",
        handler = const SHORT_HANDLER_OFFSET,
    )
}

/// A six-byte jump, a seven-byte load and a three-byte jump.
pub(super) const THUNK_SIZE: usize = 16;
pub(super) const THUNK_SECOND_HALF: usize = 6;

#[unsafe(naked)]
pub(super) extern "C" fn thunk_code() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lthunk, 0",
        ".rept {count}",
        "jmp [rip + {thunks} + 16 * .Lthunk]",
        "mov r11, [rip + {thunks} + 16 * .Lthunk + 8]",
        "jmp [r11]",
        ".set .Lthunk, .Lthunk + 1",
        ".endr",
        ".cfi_endproc",
        count = const THUNK_COUNT,
        thunks = sym THUNKS,
    )
}

/// The function that an `STT_GNU_IFUNC` symbol stands for.
///
/// # Safety
/// `resolver` is such a symbol's address, in a module that has been relocated.
pub unsafe fn resolve_indirect(resolver: usize) -> usize {
    // SAFETY: the loader calls it in the same way.
    unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)() }
}
