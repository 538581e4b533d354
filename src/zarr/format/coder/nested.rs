//! Shards within a chunk's pipeline, which are coded whole and in memory.

use std::ops::Range;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::{Chunk, Coder, items, oversized};
use crate::zarr::format::pipeline::{MAX_ITEM_BYTES, Nested};

/// Where the elements of each inner chunk lie in the decoded shard.
struct InnerChunks {
    /// The count of chunks along each axis, and the step from one to the next.
    chunks: Vec<(usize, usize)>,
    /// The count of runs within a chunk along each axis, and the step from one to the next, in the order in which the
    /// chunk stores them.
    runs: Vec<(usize, usize)>,
    run: usize,
}

impl InnerChunks {
    fn new(outer: Chunk, nested: &Nested) -> Self {
        let shape = outer.codecs.arrange(outer.shape);
        let stride = |axis: usize| shape[axis + 1..].iter().product::<u64>() as usize;
        let len = |axis: usize| nested.chunks[axis] as usize;
        let chunks =
            (0..shape.len()).map(|axis| (shape[axis] as usize / len(axis), len(axis) * stride(axis))).collect();
        let mut runs: Vec<_> =
            nested.codecs.order(shape.len()).into_iter().map(|axis| (len(axis), stride(axis))).collect();
        let run = runs.pop_if(|(_, step)| *step == 1).map_or(1, |(len, _)| len);
        Self { chunks, runs, run }
    }

    fn count(&self) -> usize {
        self.chunks.iter().map(|(count, _)| count).product()
    }

    /// The ranges of one chunk's runs, in units of which an element has `item`.
    fn runs(&self, chunk: usize, item: usize) -> impl Iterator<Item = Range<usize>> {
        let origin = offset(&self.chunks, chunk);
        let starts =
            (0..self.runs.iter().map(|(count, _)| count).product()).map(move |run| origin + offset(&self.runs, run));
        starts.map(move |start| start * item..(start + self.run) * item)
    }

    fn index(&self, nested: &Nested, shard: &[u8]) -> Result<Vec<Option<Range<u64>>>> {
        let len = nested.index.len(self.count() as u64).min(shard.len() as u64) as usize;
        let bytes = if nested.index.at_start { &shard[..len] } else { &shard[shard.len() - len..] };
        nested.index.decode(bytes, self.count(), shard.len() as u64)
    }
}

fn offset(axes: &[(usize, usize)], index: usize) -> usize {
    axes.iter()
        .rev()
        .fold((0, index), |(offset, index), (count, step)| (offset + index % count * step, index / count))
        .0
}

fn inner<'a>(outer: Chunk<'a>, nested: &'a Nested) -> Chunk<'a> {
    Chunk { codecs: &nested.codecs, shape: &nested.chunks, ..outer }
}

fn shard_bytes(shard: &[u8], range: Range<u64>) -> &[u8] {
    &shard[range.start as usize..range.end as usize]
}

fn at_inner_chunk(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.at(format_args!("inner chunk {index}"))
}

impl Coder {
    pub(super) fn decode_shard(&mut self, outer: Chunk, nested: &Nested, shard: &[u8], out: &mut [u8]) -> Result<()> {
        let (grid, chunk, item) =
            (InnerChunks::new(outer, nested), inner(outer, nested), outer.element.size().unwrap_or(1));
        let mut values = self.buffer(chunk.len())?;
        for (index, entry) in grid.index(nested, shard)?.into_iter().enumerate() {
            match (entry, outer.fill) {
                (Some(range), _) => {
                    self.decode_chunk(chunk, shard_bytes(shard, range), &mut values).map_err(at_inner_chunk(index))?
                }
                (None, Some(fill)) => values.chunks_exact_mut(item).for_each(|value| value.copy_from_slice(fill)),
                (None, None) => values.fill(0),
            }
            grid.runs(index, item)
                .zip(values.chunks(grid.run * item))
                .for_each(|(run, values)| out[run].copy_from_slice(values));
        }
        self.spare.push(values);
        Ok(())
    }

    pub(super) fn decode_item_shard(&mut self, outer: Chunk, nested: &Nested, shard: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (grid, chunk) = (InnerChunks::new(outer, nested), inner(outer, nested));
        let entries = grid.index(nested, shard)?;
        let mut out = items::list(outer.elements())?;
        out.resize(outer.elements() as usize, Vec::new());
        let mut total = 0;
        for (index, entry) in entries.into_iter().enumerate() {
            let stored = entry
                .map(|range| self.decode_item_chunk(chunk, shard_bytes(shard, range)).map_err(at_inner_chunk(index)));
            let mut stored = stored.transpose()?.into_iter().flatten();
            for at in grid.runs(index, 1).flatten() {
                out[at] = stored.next().unwrap_or_else(|| outer.fill.unwrap_or_default().to_vec());
                total += out[at].len() as u64;
                if total > MAX_ITEM_BYTES {
                    return Err(oversized(MAX_ITEM_BYTES));
                }
            }
        }
        Ok(out)
    }

    pub(super) fn encode_shard(
        &mut self,
        outer: Chunk,
        nested: &Nested,
        all: &[u8],
        out: &mut Buffer,
    ) -> Result<usize> {
        let (grid, chunk, item) =
            (InnerChunks::new(outer, nested), inner(outer, nested), outer.element.size().unwrap_or(1));
        let index_len = nested.index.len(grid.count() as u64) as usize;
        out.resize(
            index_len.saturating_add(grid.count().saturating_mul(chunk.codecs.encoded_bound(chunk.len()) as usize)),
        )?;
        let (mut values, mut encoded) = (self.buffer(chunk.len())?, self.buffer(0)?);
        let mut at = if nested.index.at_start { index_len } else { 0 };
        let mut entries = vec![None; grid.count()];
        let is_fill =
            |value: &[u8]| outer.fill.map_or_else(|| value.iter().all(|&byte| byte == 0), |fill| value == fill);
        for (index, entry) in entries.iter_mut().enumerate() {
            grid.runs(index, item)
                .zip(values.chunks_mut(grid.run * item))
                .for_each(|(run, values)| values.copy_from_slice(&all[run]));
            if !values.chunks_exact(item).all(is_fill) {
                let len = self.encode_chunk(chunk, &values, &mut encoded)?;
                out[at..at + len].copy_from_slice(&encoded[..len]);
                *entry = Some(at as u64..(at + len) as u64);
                at += len;
            }
        }
        let (start, end) = if nested.index.at_start { (0, at) } else { (at, at + index_len) };
        out[start..start + index_len].copy_from_slice(&nested.index.encode(&entries));
        self.spare.extend([encoded, values]);
        Ok(end)
    }
}
