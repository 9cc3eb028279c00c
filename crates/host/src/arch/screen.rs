//! A shortcut in front of `diverted!`, for a hook that most calls do not concern.

/// As `diverted!`, for a function whose second argument is a C string or null.
///
/// Bit `n` of `$initials` stands for every byte that is `n` modulo 64. If the string starts with
/// another, and the first word of `$next` is not zero, the call may go straight to that address,
/// so `$router` must have chosen the same.
#[cfg(target_arch = "x86_64")]
#[macro_export]
macro_rules! screened {
    ($(#[$attribute:meta])* $name:ident => $router:path, $initials:expr, $next:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "test rsi, rsi",
                "jz 2f",
                "movzx eax, byte ptr [rsi]",
                "mov r11, {initials}",
                "bt r11, rax",
                "jc 2f",
                "mov r11, [rip + {next}]",
                "test r11, r11",
                "jz 2f",
                "jmp r11",
                "2: lea r10, [rip + {router}]",
                "jmp {divert}",
                ".cfi_endproc",
                initials = const $initials,
                next = sym $next,
                router = sym $router,
                divert = sym $crate::arch::divert,
            )
        }
        const _: $crate::arch::Router = $router;
    };
}

/// Elsewhere every call goes to the router.
#[cfg(not(target_arch = "x86_64"))]
#[macro_export]
macro_rules! screened {
    ($(#[$attribute:meta])* $name:ident => $router:path, $initials:expr, $next:path) => {
        $crate::arch::diverted!($(#[$attribute])* $name => $router);
        const _: u64 = $initials;
    };
}
