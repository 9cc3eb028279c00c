//! Values as people type them, in shells, Dockerfiles and env files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) trait Value: Sized {
    /// `text` has been tidied and is not empty.
    fn parse(text: &OsStr) -> Option<Self>;

    fn choices() -> String;

    /// Becomes what `text` says, if that is understood.
    fn set_from(&mut self, text: &OsStr) -> Option<()> {
        Self::parse(text).map(|value| *self = value)
    }

    fn path_mut(&mut self) -> Option<&mut PathBuf> {
        None
    }
}

const QUOTES: [(&str, &str); 4] = [("\"", "\""), ("'", "'"), ("“", "”"), ("‘", "’")];

/// Strips the blanks, quotes and comment that env files and documents leave around a value.
pub fn tidy(text: &OsStr) -> &OsStr {
    let mut bytes = without_comment(text.as_bytes());
    loop {
        bytes = str::from_utf8(bytes).map_or(bytes.trim_ascii(), |text| text.trim().as_bytes());
        let unquoted = QUOTES.iter().find_map(|(open, close)| {
            bytes.strip_prefix(open.as_bytes())?.strip_suffix(close.as_bytes())
        });
        match unquoted {
            Some(inner) => bytes = inner,
            None => return OsStr::from_bytes(bytes),
        }
    }
}

/// A comment starts at a blank and a `#`. Only a quote that opens the value can hide one, so that an
/// apostrophe in a path is no quote.
fn without_comment(bytes: &[u8]) -> &[u8] {
    let end_of_quote = |(open, close): &(&str, &str)| {
        let inside = bytes.trim_ascii_start().strip_prefix(open.as_bytes())?;
        let length = inside.windows(close.len()).position(|end| end == close.as_bytes())?;
        Some(bytes.len() - inside.len() + length)
    };
    let from = QUOTES.iter().find_map(end_of_quote).unwrap_or(0);
    let comment = bytes[from..].windows(2).position(|pair| matches!(pair, [b' ' | b'\t', b'#']));
    &bytes[..comment.map_or(bytes.len(), |at| from + at)]
}

/// Whether `typed` is `word`, whatever its letter case and whatever joins its parts.
pub(crate) fn spells(typed: &str, word: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| !b"-_ ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    !typed.starts_with('-') && letters(typed).eq(letters(word))
}

pub(super) fn yes_or_no(typed: &str) -> Option<bool> {
    let among = |words: &str| words.split(' ').any(|word| spells(typed, word));
    if among("1 true yes y on enable enabled") {
        Some(true)
    } else {
        among("0 false no n off disable disabled none").then_some(false)
    }
}

/// An enum of words, the default first. Spellings after `|` are accepted but not advertised.
macro_rules! words {
    (
        $(#[$doc:meta])* $name:ident (yes = $yes:ident, no = $no:ident) {
            $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)+
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$variant_doc])* $variant,)+ }

        impl $name {
            /// Its advertised spelling.
            pub const fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                [$(Self::$variant),+][0]
            }
        }

        impl Value for $name {
            fn parse(text: &OsStr) -> Option<Self> {
                let typed = text.to_str()?;
                $(if spells(typed, $word) $(|| spells(typed, $alias))* {
                    return Some(Self::$variant);
                })+
                yes_or_no(typed).map(|yes| if yes { Self::$yes } else { Self::$no })
            }

            fn choices() -> String {
                [$($word),+].join(", ")
            }
        }
    };
}

words! {
    /// Whether fixes act.
    Mode (yes = On, no = Off) {
        /// They do.
        On = "on",
        /// Every call is forwarded, and nothing is said or recorded.
        Off = "off",
        /// They say what they would do.
        DryRun = "dry-run",
    }
}

words! {
    /// What serves stream-ordered allocations.
    Allocator (yes = Stateless, no = Vendor) {
        /// The vendor's pool, with the fixes for its faults.
        Auto = "auto",
        /// The vendor's pool, as it is.
        Vendor = "vendor",
        /// gpushim's own pool.
        Pool = "pool",
        /// Plain allocations and frees.
        Stateless = "stateless" | "simple",
        /// The same, with PyTorch's own cache off too.
        Uncached = "uncached",
    }
}

words! {
    /// How the GPUs are numbered.
    DeviceOrder (yes = Pci, no = Vendor) {
        /// As the runtime numbers them.
        Vendor = "vendor" | "default",
        /// By PCI address.
        Pci = "pci" | "pci-bus-id",
        /// The largest memory first.
        Memory = "memory" | "vram",
        /// The highest architecture number first.
        Arch = "arch" | "architecture",
    }
}

words! {
    /// What follows the report of a hang.
    OnHang (yes = Report, no = Report) {
        /// Nothing: the call goes on waiting.
        Report = "report" | "warn",
        /// The process ends with status 86.
        Exit = "exit",
        /// The process ends with SIGABRT.
        Abort = "abort",
    }
}

words! {
    /// How much is said.
    Level (yes = Info, no = Off) {
        /// Rescues and problems.
        Warn = "warn" | "warning",
        /// Nothing.
        Off = "off" | "quiet",
        /// Also the runtimes found, and precautions.
        Info = "info",
        /// Also each function bound.
        Debug = "debug",
        /// Also every hooked call.
        Trace = "trace",
    }
}

impl Level {
    /// Whether a line of the level `line` is printed at this level.
    pub fn shows(self, line: Self) -> bool {
        let rank = |level| match level {
            Self::Off => 0,
            Self::Warn => 1,
            Self::Info => 2,
            Self::Debug => 3,
            Self::Trace => 4,
        };
        rank(line) <= rank(self)
    }
}

/// A path, or `None` for the default. A yes, like each `refused` word, is not taken for a name.
macro_rules! optional_path {
    ($(#[$doc:meta])* $name:ident = $default:literal or $what:literal $(, not $refused:literal)*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub Option<PathBuf>);

        impl Value for $name {
            fn path_mut(&mut self) -> Option<&mut PathBuf> {
                self.0.as_mut()
            }

            fn parse(text: &OsStr) -> Option<Self> {
                let typed = text.to_string_lossy();
                match yes_or_no(&typed) {
                    Some(true) => None,
                    Some(false) => Some(Self(None)),
                    None if spells(&typed, $default) => Some(Self(None)),
                    $(None if typed.eq_ignore_ascii_case($refused) => None,)*
                    None => Some(Self(Some(text.into()))),
                }
            }

            fn choices() -> String {
                concat!($default, ", or ", $what).to_owned()
            }
        }
    };
}

optional_path! {
    /// Where lines go, if not to stderr. Stdout is the program's alone.
    LogFile = "stderr" or "a path", not "stdout", not "-"
}

optional_path! {
    /// Where reports go, if anywhere.
    ReportDir = "none" or "a folder"
}

optional_path! {
    /// What stands in for `/`, if anything.
    Sysroot = "/" or "a folder"
}

impl Sysroot {
    /// The folder to read from.
    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new("/"))
    }
}
