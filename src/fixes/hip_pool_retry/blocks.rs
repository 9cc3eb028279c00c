//! The blocks that HIP 7.2's pools have handed out. HIP gives only totals, which tell neither
//! whether a freed block can serve a request nor how much a block is larger than was asked.

use std::collections::BTreeMap;

use gpushim_abi::types::Stream;

use super::pool::Pool;
use gpushim_host::contain;
use gpushim_host::fork::Shared;

#[derive(Clone, Copy, PartialEq)]
pub struct Block {
    pub address: usize,
    /// What was asked for.
    pub size: usize,
    pub allocated_on: Stream,
    pub freed_on: Option<Stream>,
    pool: usize,
}

/// By address. An entry stays until its addresses are used again, so none overlap.
static BLOCKS: Shared<BTreeMap<usize, Block>> = Shared::new(BTreeMap::new());

pub fn note_allocation(pool: &Pool, address: usize, size: usize, stream: Stream) {
    let block = Block { address, size, allocated_on: stream, freed_on: None, pool: pool.handle };
    contain(|| {
        BLOCKS.with(|blocks| {
            while let Some((&start, old)) = blocks.range(..address + size).next_back() {
                if start + old.size <= address {
                    break;
                }
                blocks.remove(&start);
            }
            blocks.insert(address, block);
        })
    });
}

/// Returns the value before.
pub fn set_freed_on(address: usize, stream: Option<Stream>) -> Option<Stream> {
    BLOCKS.with(|blocks| std::mem::replace(&mut blocks.get_mut(&address)?.freed_on, stream))
}

/// The blocks of `pool` that HIP still has, with their true sizes: the freed or the live ones.
pub fn still_held(pool: &Pool, freed: bool) -> Vec<(Block, usize)> {
    let wanted = |block: &Block| block.pool == pool.handle && block.freed_on.is_some() == freed;
    let noted: Vec<_> = BLOCKS.with(|blocks| blocks.values().copied().filter(wanted).collect());
    let mut held = Vec::new();
    for block in noted {
        match pool.size_of_block(block.address) {
            // What lies there now may be something else, such as a piece of the heap.
            Some(size) if is_reusable_for(size, block.size) => held.push((block, size)),
            _ => forget(block),
        }
    }
    held
}

/// HIP hands a freed block out again for a request that it exceeds by an eighth at most.
pub fn is_reusable_for(block: usize, request: usize) -> bool {
    block >= request && block - request <= request / 8
}

fn forget(block: Block) {
    BLOCKS.with(|blocks| {
        if blocks.get(&block.address) == Some(&block) {
            blocks.remove(&block.address);
        }
    });
}
