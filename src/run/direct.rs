//! Chunks that need no tile: moved as they are, streamed through the cache, or made of strings.

use std::ops::Range;

use super::gather::{Cells, Inputs, distance};
use super::unit::{Object, Sweep, Unit};
use super::worker::{Worker, timed};
use crate::backend::{Strided, Tallies};
use crate::error::Result;
use crate::grid::{self, Coords};
use crate::kernel::{Buffer, is_filled};
use crate::plan::Work;

/// What one piece of every operand and the target takes together: half of a small L2 cache.
const PIECE_BYTES: usize = 256 * 1024;

impl Sweep<'_> {
    fn chunk_of(&self, tile: &[Range<u64>]) -> Coords {
        self.run.monitor.advance(grid::volume(tile) * self.pass.weight());
        tile.iter().zip(&self.pass.chunks).map(|(range, chunk)| range.start / chunk).collect()
    }

    pub fn move_chunk(&self, worker: &mut Worker, unit: &Unit, tile: &[Range<u64>]) -> Result<()> {
        let (Some(array), chunk) = (self.pass.operands[0].source.array(), self.chunk_of(tile)) else { return Ok(()) };
        let mut encoded = std::mem::take(&mut worker.reader.encoded);
        let Worker { reader, clock, .. } = worker;
        let len = timed(&mut clock.read, || array.fetch(&chunk, &mut encoded))?;
        if let Some(len) = len {
            reader.bytes_read += len;
            self.count_read();
            array.blame(&chunk, self.run.gate.timed(&mut clock.read, || reader.coder.check(&array.meta, &encoded)))?;
        }
        self.store(worker, &unit.objects[0], &chunk, 0, len.map(|_| &encoded[..]), &Tallies::new())?;
        worker.reader.encoded = encoded;
        Ok(())
    }

    pub fn regroup_items(&self, worker: &mut Worker, unit: &Unit, tile: &[Range<u64>]) -> Result<()> {
        let (pass, operand, chunk) = (self.pass, &self.pass.operands[0], self.chunk_of(tile));
        let (Some(array), Some(output)) = (operand.source.array(), pass.targets[0].output()) else { return Ok(()) };
        let (from_strides, to_strides) = (operand.pass_strides(), grid::strides(&pass.chunks, &pass.target_order, 1));
        let mut items = vec![operand.fill.clone(); grid::product(pass.chunks.iter().copied()) as usize];
        let (cells, mut is_stored) = (Cells::new(tile, Some(operand)), pass.absent.is_none());
        for cell in (0..cells.count()).map(|n| cells.nth(n)) {
            let (source, offset) = operand.locate(&cell);
            if worker.items.as_ref().is_none_or(|(held, _)| *held != source) {
                let decoded = timed(&mut worker.clock.read, || array.read_items(&source, &mut worker.reader))?;
                decoded.iter().for_each(|_| self.count_read());
                worker.items = Some((source, decoded));
            }
            let Some((_, Some(decoded))) = &worker.items else { continue };
            is_stored = true;
            for position in grid::positions(&cell) {
                let at = grid::cell_region(&position, &Coords::from_elem(1, position.len()));
                let place =
                    |region: &[Range<u64>], strides| distance(&at, region.iter().map(|range| range.start), strides);
                items[place(tile, &to_strides) as usize]
                    .clone_from(&decoded[offset.wrapping_add_signed(place(&cell, &from_strides))]);
            }
        }
        let is_written =
            is_stored && output.meta.fill.as_ref().is_none_or(|fill| items.iter().any(|item| item != fill));
        let items: Vec<&[u8]> = items.iter().map(Vec::as_slice).collect();
        let encoded = is_written
            .then(|| timed(&mut worker.clock.write, || worker.reader.coder.encode_items(&output.meta, &items)))
            .transpose()?;
        self.store(worker, &unit.objects[0], &chunk, 0, encoded.as_deref(), &Tallies::new())
    }

    /// Takes a chunk with no codec from file to file in pieces that stay in the cache. False if the
    /// chunk does not allow it, in which case nothing has been written.
    pub fn stream_chunk(&self, worker: &mut Worker, object: &Object, chunk: &[u64]) -> Result<bool> {
        let pass = self.pass;
        let (true, Work::Compute(program), Some(output)) = (pass.streams, &pass.work, pass.targets[0].output()) else {
            return Ok(false);
        };
        let whole = grid::cell_region(chunk, &pass.chunks);
        if grid::intersection(&whole, &pass.result()) != whole {
            return Ok(false);
        }
        let mut sources = Vec::new();
        for array in pass.operands.iter().filter_map(|operand| operand.source.array()) {
            let Some(stream) = timed(&mut worker.clock.read, || array.stream(chunk))? else { return Ok(false) };
            sources.push((array, stream));
        }
        let (fill, total) = (&self.targets[0].0, grid::volume(&whole) as usize);
        let items: Vec<usize> = pass.operands.iter().map(|operand| operand.item()).chain([fill.len()]).collect();
        let piece = (PIECE_BYTES / items.iter().sum::<usize>()).max(4096).midpoint(0).next_power_of_two();
        let Worker { canvas, machine, clock, reader, .. } = worker;
        canvas.resize(piece * items.iter().sum::<usize>())?;
        let (mut writer, mut tallies) = (None, program.tallies());
        for done in (0..total).step_by(piece) {
            self.run.monitor.check()?;
            let (len, mut rest, mut inputs) = (piece.min(total - done), &mut canvas[..], Inputs::new());
            for ((array, stream), &item) in sources.iter_mut().zip(&items) {
                let bytes = rest.split_off_mut(..len * item).unwrap_or_default();
                array.blame(chunk, timed(&mut clock.read, || Ok(stream.read_exact(bytes)?)))?;
                reader.bytes_read += bytes.len() as u64;
                inputs.push(Strided { bytes, offset: 0, strides: [item as isize][..].into() });
            }
            let out = &mut rest[..len * fill.len()];
            let outputs = &mut [Strided { bytes: &mut *out, offset: 0, strides: [fill.len() as isize][..].into() }];
            if let Err(mut failure) =
                timed(&mut clock.process, || machine.store(program, &[len], &inputs, outputs, &mut tallies))?
            {
                let extents = super::tile::walked(&pass.chunks, &pass.target_order);
                failure.position = grid::nth(&grid::whole(&extents), done as u64 + failure.position[0]);
                return Err(self.fault(*failure, &whole, &pass.target_order));
            }
            // The file is begun by the first piece that is not all fill, so that a chunk of fill stays absent.
            if writer.is_none() && (output.meta.fill.is_none() || !is_filled(out, fill)) {
                writer = self.writer(object, 0);
                let mut skipped = Buffer::default();
                skipped.resize(done.min(piece) * fill.len())?;
                crate::kernel::fill(&mut skipped, fill);
                writer.iter_mut().try_for_each(|writer| {
                    (0..done / piece).try_for_each(|_| writer.append(&output.meta, 0, &skipped))
                })?;
            }
            writer.iter_mut().try_for_each(|writer| timed(&mut clock.write, || writer.append(&output.meta, 0, out)))?;
            self.run.monitor.advance((len * fill.len()) as u64);
        }
        sources.iter().for_each(|_| self.count_read());
        object.progress.with(|progress| (progress[0].1.chunks, progress[0].0) = (u64::from(writer.is_some()), writer));
        self.store(worker, object, chunk, 0, None, &tallies).map(|()| true)
    }
}
