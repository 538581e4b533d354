//! Strips: a tile taken a few rows at a time, where its chunks can be written in blocks.

use super::cost::{Limits, is_remote};
use super::tiles::aligned_extent;
use crate::plan::{Access, Grain, Pass, Target};

/// The geometry of a strip. A row is one position along the slowest axis of the target's chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strip {
    pub axis: usize,
    /// Every operand's chunks end at each multiple of this, so a strip that ends there splits none.
    pub step: u64,
    /// The bytes of one chunk's row, and of one block.
    pub row: u64,
    pub block: u64,
}

impl Strip {
    /// Where the strip from row `start` ends, if `held` bytes of the next block are there already.
    pub fn end(self, start: u64, held: u64) -> u64 {
        (start + (self.block - held).div_ceil(self.row)).next_multiple_of(self.step)
    }

    pub fn most_rows(self) -> u64 {
        self.block.div_ceil(self.row) + self.step - 1
    }

    /// The bytes that one chunk takes: a block, and the rows that reach past it.
    pub fn buffer_bytes(self) -> u64 {
        self.block.saturating_add(self.step.saturating_mul(self.row))
    }
}

/// Strips of any step, where the target can be written in blocks.
pub(super) fn finest_strip(pass: &Pass, limits: &Limits) -> Option<Strip> {
    let ([Target::Output(output)], Grain::Element) = (&pass.targets[..], pass.work.grain()) else {
        return None;
    };
    if limits.settings.verify || is_remote(pass, limits) {
        return None;
    }
    let layout = output.layout();
    let axis = pass.target_order.iter().copied().find(|&axis| pass.chunks[axis] > 1)?;
    let block = layout.block_len? as u64;
    if_smaller(pass, Strip { axis, step: 1, row: layout.grid.chunk_bytes() / pass.chunks[axis], block })
}

/// Strips that decode no chunk more often than whole tiles do.
pub(super) fn aligned_strip(pass: &Pass, limits: &Limits) -> Option<Strip> {
    let finest = finest_strip(pass, limits)?;
    let mut read_anew = pass.operands.iter().filter(|operand| operand.access != Access::Resident);
    let strip = if_smaller(pass, Strip { step: aligned_extent(pass, finest.axis, 1), ..finest })?;
    read_anew.all(|operand| operand.boundaries[strip.axis].is_some()).then_some(strip)
}

/// `strip`, if it takes clearly less memory than a whole chunk.
fn if_smaller(pass: &Pass, strip: Strip) -> Option<Strip> {
    (strip.row > 0 && strip.buffer_bytes() <= pass.targets[0].chunk_bytes() / 3 * 2).then_some(strip)
}
