//! Where one batch lies in a worker's arena, which is the same on the host and on the device.

use std::ops::Range;

use super::element::Figure;
use super::fold::{LEAST_ROW, PARTIAL_BYTES};
use crate::expr::Tape;

/// What a worker pins on the host, and takes on the device.
pub(super) const ARENA_BYTES: usize = 4 << 20;
/// Arrays start on multiples of this, and batches hold multiples of it.
const ALIGNMENT: usize = 512;
pub(super) const TALLY_BYTES: usize = 8 * Figure::COUNT;

/// The figures of every output come first, then the inputs, the outputs, and their partial results.
pub(super) struct ArenaLayout {
    /// The most elements of one launch.
    pub batch: usize,
    pub tallies: Range<usize>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub partials: Vec<usize>,
}

impl ArenaLayout {
    /// Lays out a tape's operands. `None` if it has too many for the smallest batch.
    pub fn new(tape: &Tape, reduces: bool) -> Option<Self> {
        let tallies = 0..tape.outputs.len() * TALLY_BYTES;
        let partials = if reduces { tape.outputs.len() } else { 0 };
        let sizes = tape.inputs.iter().chain(&tape.outputs).map(|dtype| dtype.size());
        let sizes = sizes.chain(std::iter::repeat_n(PARTIAL_BYTES.div_ceil(LEAST_ROW), partials));
        let mut end = tallies.end.next_multiple_of(ALIGNMENT);
        let batch = ARENA_BYTES.checked_sub(end)?.checked_div(sizes.clone().sum())? / ALIGNMENT * ALIGNMENT;
        let mut starts = sizes.map(|size| {
            end += size * batch;
            end - size * batch
        });
        let [inputs, outputs, partials] =
            [tape.inputs.len(), tape.outputs.len(), partials].map(|count| starts.by_ref().take(count).collect());
        (batch > 0).then_some(Self { batch, tallies, inputs, outputs, partials })
    }
}
