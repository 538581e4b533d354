//! Bands: a tile taken a few rows at a time, where its chunks can be written in pieces.

use super::cost::Limits;
use super::pass::{Access, Pass, Target, Work};
use crate::zarr::format::PieceEncoder;

/// A row is one position along the slowest axis of the target's chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Band {
    pub axis: usize,
    /// Every operand's chunks end at each multiple of this, so a band that ends there splits none.
    pub step: u64,
    /// The bytes of one chunk's row, and of one piece.
    pub row: u64,
    pub piece: u64,
}

impl Band {
    /// Where the band from row `start` ends, if `held` bytes of the next piece are there already.
    pub fn end(self, start: u64, held: u64) -> u64 {
        (start + (self.piece - held).div_ceil(self.row)).next_multiple_of(self.step)
    }

    pub fn most_rows(self) -> u64 {
        self.piece.div_ceil(self.row) + self.step - 1
    }

    /// The room that one chunk takes: a piece, and the rows that reach past it.
    pub fn sheet_bytes(self) -> u64 {
        self.piece.saturating_add(self.step.saturating_mul(self.row))
    }
}

impl Pass {
    /// Bands of any step, where the target can be written in pieces.
    pub(super) fn finest_band(&self, limits: &Limits) -> Option<Band> {
        let ([Target::Output(output)], Work::Copy | Work::Compute(_)) = (&self.targets[..], &self.work) else {
            return None;
        };
        if limits.verify || self.is_remote(limits) {
            return None;
        }
        let meta = &output.meta;
        let axis = self.target_order.iter().copied().find(|&axis| self.chunks[axis] > 1)?;
        let piece = PieceEncoder::piece_len(meta)? as u64;
        self.saving(Band { axis, step: 1, row: meta.chunk_bytes() / self.chunks[axis], piece })
    }

    /// Bands that decode no chunk more often than whole tiles do.
    pub(super) fn band(&self, limits: &Limits) -> Option<Band> {
        let finest = self.finest_band(limits)?;
        let mut read_anew = self.operands.iter().filter(|operand| operand.access != Access::Resident);
        let band = self.saving(Band { step: self.natural(finest.axis, 1), ..finest })?;
        read_anew.all(|operand| operand.cuts[band.axis].is_some()).then_some(band)
    }

    fn saving(&self, band: Band) -> Option<Band> {
        (band.row > 0 && band.sheet_bytes() <= self.targets[0].chunk_bytes() / 3 * 2).then_some(band)
    }
}
