//! Which imports a stretch of machine code calls.

use std::ops::Range;

const INSTRUCTION_SIZE: usize = 4;

/// The instructions that lead to an import. Registers go by their numbers.
enum Instruction {
    /// `bl`
    Call { target: usize },
    /// `adrp`, whose pages have 4 KiB whatever the kernel's have.
    Page { to: usize, page: usize },
    /// `add` of a constant
    Add { from: usize, offset: usize },
    /// `ldr` of a word
    Load { from: usize, offset: usize },
}

use Instruction::{Add, Call, Load, Page};

fn decode(text: &[u8], address: usize) -> Option<Instruction> {
    let code = text.get(address.checked_sub(text.as_ptr().addr())?..)?;
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let bits = |lowest: u32, count: u32| (word >> lowest) as usize & ((1 << count) - 1);
    let signed = |lowest: u32, count: u32| (word << (32 - lowest - count)) as i32 >> (32 - count);
    Some(match word {
        _ if word & 0xfc00_0000 == 0x9400_0000 => {
            Call { target: address.checked_add_signed(signed(0, 26) as isize * 4)? }
        }
        _ if word & 0x9f00_0000 == 0x9000_0000 => {
            let pages = (signed(5, 19) as isize) << 2 | bits(29, 2) as isize;
            Page { to: bits(0, 5), page: (address & !0xfff).checked_add_signed(pages << 12)? }
        }
        _ if word & 0xffc0_0000 == 0x9100_0000 => Add { from: bits(5, 5), offset: bits(10, 12) },
        _ if word & 0xffc0_0000 == 0xf940_0000 => {
            Load { from: bits(5, 5), offset: bits(10, 12) * 8 }
        }
        _ => return None,
    })
}

/// The entry that the PLT stub at `address` jumps through. A call reaches only 128 MiB, so in a
/// large library a veneer comes first.
fn behind_stub(text: &[u8], mut address: usize) -> Option<usize> {
    for _veneer_then_stub in 0..2 {
        let Page { to, page } = decode(text, address)? else { return None };
        match decode(text, address + INSTRUCTION_SIZE)? {
            Load { from, offset } if from == to => return Some(page + offset),
            Add { from, offset } if from == to => address = page + offset,
            _ => return None,
        }
    }
    None
}

/// The addresses of the import entries that the code at `addresses` calls through, directly or by
/// a PLT stub. `text` is the segment that holds both.
///
/// A direct call starts with a load of the entry, and every load from a known page is taken for
/// one, so some answers are noise. Noise does not hit the one entry that a caller is looking for.
pub fn imports_called(text: &[u8], addresses: Range<usize>) -> impl Iterator<Item = usize> {
    // A compiler may put other instructions between an `adrp` and its load.
    let mut pages = [None; 32];
    let code = addresses.step_by(INSTRUCTION_SIZE).filter_map(|address| decode(text, address));
    code.filter_map(move |instruction| match instruction {
        Call { target } => behind_stub(text, target),
        Load { from, offset } => Some(pages[from]? + offset),
        Page { to, page } => {
            pages[to] = Some(page);
            None
        }
        Add { .. } => None,
    })
}
