//! Takes large chunks from their files through the tape in blocks, so that none is ever in memory whole.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};

use super::gather::Inputs;
use super::runner::PassRunner;
use super::tile::walked;
use super::worker::{ChunkSlot, Worker, timed};
use crate::backend::{Failure, Strided};
use crate::plan::PassOperand;
use crate::region;
use crate::zarr::format::BlockReader;

/// One chunk of each operand, read side by side. Their blocks need not be of one length.
pub(super) struct BlockStreams<'a> {
    chunk: &'a [u64],
    streams: Vec<BlockStream<'a>>,
    stored_bytes: u64,
}

struct BlockStream<'a> {
    operand: &'a PassOperand,
    blocks: BlockReader,
    item: usize,
    /// The unread bytes of the block in this stream's slot.
    unread: Range<usize>,
}

pub(super) fn packed<B>(bytes: B, item: usize) -> Strided<B> {
    Strided { bytes, offset: 0, strides: [item as isize][..].into() }
}

impl BlockStreams<'_> {
    /// Hands `work` the next elements of every operand, `most` or fewer, and gives how many.
    pub fn advance(
        &mut self,
        worker: &mut Worker,
        most: usize,
        work: impl FnOnce(&mut Worker, &Inputs, usize) -> Result<()>,
    ) -> Result<usize> {
        let (mut slots, mut len) = (std::mem::take(&mut worker.slots), most);
        slots.resize_with(slots.len().max(self.streams.len()), ChunkSlot::default);
        for (stream, slot) in self.streams.iter_mut().zip(&mut slots) {
            if stream.unread.is_empty() {
                let reader = &mut worker.reader;
                let read = timed(&mut worker.clock.read, || {
                    stream.blocks.next(&mut reader.coder, &mut reader.encoded, &mut slot.bytes)
                });
                read.map_err(|error| stream.operand.source.blame(self.chunk, error))?;
                (slot.holds, stream.unread) = (None, 0..slot.bytes.len());
            }
            len = len.min(stream.unread.len() / stream.item);
        }
        let inputs: Inputs = self
            .streams
            .iter()
            .zip(&slots)
            .map(|(stream, slot)| packed(&slot.bytes[stream.unread.clone()], stream.item))
            .collect();
        work(worker, &inputs, len)?;
        drop(inputs);
        self.streams.iter_mut().for_each(|stream| stream.unread.start += len * stream.item);
        worker.slots = slots;
        Ok(len)
    }
}

/// Opens a block stream on each operand's chunk. `None` unless the pass streams and every chunk is stored and has no
/// padding.
pub(super) fn open_streams<'a>(
    runner: &'a PassRunner,
    worker: &mut Worker,
    chunk: &'a [u64],
    overlap: &[Range<u64>],
) -> Result<Option<BlockStreams<'a>>> {
    let mut all = BlockStreams { chunk, streams: Vec::new(), stored_bytes: 0 };
    for operand in &runner.pass.operands {
        if operand.chunk_bytes() != region::volume(overlap) * operand.item() as u64 {
            return Ok(None);
        }
        let Some((blocks, stored)) = timed(&mut worker.clock.read, || operand.source.blocks(chunk))? else {
            return Ok(None);
        };
        all.streams.push(BlockStream { operand, blocks, item: operand.item(), unread: 0..0 });
        all.stored_bytes += stored;
    }
    Ok(Some(all))
}

pub(super) fn count_streams(runner: &PassRunner, worker: &mut Worker, streams: &BlockStreams) {
    worker.reader.bytes_read += streams.stored_bytes;
    streams.streams.iter().for_each(|stream| runner.count_read(stream.operand));
}

/// The error for a failure among the elements that follow the first `done` of `overlap`.
pub(super) fn fault_after(runner: &PassRunner, mut failure: Failure, done: usize, overlap: &[Range<u64>]) -> Error {
    let extents = walked(&region::extents(overlap), &runner.pass.order);
    failure.position = region::nth(&region::whole(&extents), done as u64 + failure.position[0]);
    runner.fault(failure, overlap, &runner.pass.order)
}
