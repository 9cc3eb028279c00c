//! The relocations by which a module imports a name.

/// The processor's numbers for the kinds of relocation that name a function or a variable.
pub struct Relocations {
    /// A pointer in static data.
    pub word: u32,
    /// The program's copy of a library's variable.
    pub copy: u32,
    /// `GLOB_DAT`: an address in the global offset table.
    pub address: u32,
    /// `JUMP_SLOT`: an entry that is only called through, and may be filled at the first call.
    pub call: u32,
}

#[cfg(target_arch = "x86_64")]
pub const RELOCATIONS: Relocations = Relocations { word: 1, copy: 5, address: 6, call: 7 };

#[cfg(target_arch = "aarch64")]
pub const RELOCATIONS: Relocations =
    Relocations { word: 257, copy: 1024, address: 1025, call: 1026 };

/// The relocations that fill an import's entry.
pub const IMPORT_RELOCATIONS: [u32; 2] = [RELOCATIONS.address, RELOCATIONS.call];
