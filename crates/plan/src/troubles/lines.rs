//! gpushim's own lines, where they call for something.

use super::trouble::Trouble;

/// A test finds each of their texts in the source.
pub const LINES: &[Trouble] = &[
    Trouble {
        rules: &[],
        errors: &["has not returned after"],
        cause: "A GPU call [hangs](crashes.md#a-hang).",
        cure: "If it was only slow, raise `GPUSHIM_HANG_AFTER`.",
    },
    Trouble {
        rules: &[],
        errors: &["is the first call to return error"],
        cause: "A kernel [has failed](crashes.md#an-illegal-address), and the process cannot go on.",
        cure: "Run it again with the setting that the last line gives.",
    },
    Trouble {
        rules: &[],
        errors: &["did not start:"],
        cause: "CUDA or HIP failed, and the rest of the line is the cause.",
        cure: "See [Drivers](starting.md#drivers).",
    },
    Trouble {
        rules: &[],
        errors: &["The program will see no GPU"],
        cause: "`GPUSHIM_DEVICES` cannot be met.",
        cure: "See [the causes](devices.md#when-the-settings-cannot-be-met).",
    },
    Trouble {
        rules: &[],
        errors: &["came too late for this process"],
        cause: "The program set a mask after its runtime had started.",
        cure: "Set it in the shell, or before importing the library named.",
    },
    Trouble {
        rules: &[],
        errors: &["two copies of the"],
        cause: "Two packages each bring HIP or ROCr.",
        cure: "Use one, or separate processes.",
    },
    Trouble {
        rules: &[],
        errors: &["NO MEMORY LIMIT APPLIES"],
        cause: "`GPUSHIM_MEMORY_LIMIT` was not understood.",
        cure: "Give it [a unit](memory.md#limiting-a-program).",
    },
    Trouble {
        rules: &[],
        errors: &["comes before libgpushim"],
        cause: "The runtime was linked first.",
        cure: "Change [the order](c-api.md#linking).",
    },
    Trouble {
        rules: &[],
        errors: &["does not have the library"],
        cause: "`sudo`, `ssh` or a service manager dropped `LD_PRELOAD`, or the program is \
                static or setuid.",
        cure: "Put `gpushim run` directly in front of it.",
    },
    Trouble {
        rules: &[],
        errors: &["is off:"],
        cause: "That fix failed, and the program goes on without it.",
        cure: "The line gives the cause.",
    },
    Trouble {
        rules: &[],
        errors: &["internal error, please report it"],
        cause: "This is a bug in gpushim.",
        cure: "Please [report it](crashes.md#you-suspect-gpushim).",
    },
];
