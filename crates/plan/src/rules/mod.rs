//! One file a rule: when it holds, what follows, and what is known of it.

mod about;
mod description;
mod facts;
pub(crate) mod no_gpu;
mod rule;
mod verdict;

pub use about::{About, Evidence, Grade};
pub use description::Description;
pub use facts::{EveryGpu, Facts, VisibleGpu};
pub use rule::{Finding, Reader, Remedy, Rule, Target, Variable};
pub use verdict::Verdict;

macro_rules! rules {
    ($($fix:ident => $file:ident,)*) => {
        $(pub mod $file;)*

        /// A rule, by name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Fix { $($fix,)* }

        impl Fix {
            /// Every fix; `fix as usize` is its place here.
            pub const ALL: &[Self] = &[$(Self::$fix,)*];
        }

        static RULES: [rule::Rule; Fix::ALL.len()] = [$($file::RULE,)*];
        static ABOUT: [about::About; Fix::ALL.len()] = [$($file::ABOUT,)*];
    };
}

// Repairs of variables apply in this order, and fixes hear of HIP's start in it.
rules! {
    HipMixedArch => hip_mixed_arch,
    GfxOverride => gfx_override,
    HipMissingArch => hip_missing_arch,
    HipPoolRetry => hip_pool_retry,
    HipPoolReuse => hip_pool_reuse,
    HipPoolCorruption => hip_pool_corruption,
    PoolUnsupported => pool_unsupported,
    Ct2SimpleAllocator => ct2_simple_allocator,
    TorchLazyCall => torch_lazy_call,
    TorchBlasMaps => torch_blas_maps,
    WheelLibraries => wheel_libraries,
    WheelShadowed => wheel_shadowed,
    ExecutableStack => executable_stack,
    DriverLibrary => driver_library,
    MaskSpelling => mask_spelling,
    MaskStacked => mask_stacked,
    GfxOverrideSpelling => gfx_override_spelling,
    ExitFrees => exit_frees,
    MetalSync => metal_sync,
    MiopenHostArrays => miopen_host_arrays,
}

impl Fix {
    /// When it holds, and what follows.
    pub const fn rule(self) -> &'static rule::Rule {
        &RULES[self as usize]
    }

    /// Whether it is off until the user names it.
    pub const fn is_on_request(self) -> bool {
        matches!(self.rule().remedy, Remedy::CodeOnRequest)
    }

    /// What is known of it.
    pub fn about(self) -> &'static about::About {
        &ABOUT[self as usize]
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.rule().name
    }

    /// The fix that `name` spells.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|fix| crate::settings::spells(name, fix.name()))
    }

    /// Every name, for a message.
    pub fn names() -> String {
        Self::ALL.iter().map(|fix| fix.name()).collect::<Vec<_>>().join(", ")
    }
}
