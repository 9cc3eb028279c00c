//! Which imports a stretch of machine code calls.

use std::ops::Range;

const CALL: &[u8] = &[0xe8];
const CALL_THROUGH_ENTRY: &[u8] = &[0xff, 0x15];
const JUMP_THROUGH_ENTRY: &[u8] = &[0xff, 0x25];

/// What may come before a PLT stub's jump: nothing, `endbr64`, or that and a `bnd` prefix.
const STUB_PREFIXES: [&[u8]; 3] = [&[], &[0xf3, 0x0f, 0x1e, 0xfa], &[0xf3, 0x0f, 0x1e, 0xfa, 0xf2]];

/// The addresses of the import entries that the code at `addresses` calls through, directly or by
/// a PLT stub. `text` is the segment that holds both.
///
/// Every byte is tried as the start of a call, so some answers are noise. Noise does not hit the
/// one entry that a caller is looking for.
pub fn imports_called(text: &[u8], addresses: Range<usize>) -> impl Iterator<Item = usize> {
    let code_at = |address: usize| text.get(address.checked_sub(text.as_ptr().addr())?..);
    let target = move |address: usize, opcode: &[u8]| {
        let (distance, after) = code_at(address)?.strip_prefix(opcode)?.split_first_chunk()?;
        after.as_ptr().addr().checked_add_signed(i32::from_le_bytes(*distance) as isize)
    };
    let behind_stub = move |stub: usize| {
        let code = code_at(stub)?;
        let mut prefixes = STUB_PREFIXES.iter().filter(|prefix| code.starts_with(prefix));
        prefixes.find_map(|prefix| target(stub + prefix.len(), JUMP_THROUGH_ENTRY))
    };
    addresses.filter_map(move |address| {
        target(address, CALL_THROUGH_ENTRY).or_else(|| behind_stub(target(address, CALL)?))
    })
}
