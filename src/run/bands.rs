//! Fills a unit's chunks a band at a time, and writes each piece as soon as it is complete.

use std::ops::Range;

use parking_lot::Mutex;

use super::tile::{Canvas, Sheet};
use super::unit::{Sweep, Unit};
use super::worker::{Crew, Worker};
use crate::error::{Error, Result};
use crate::grid::{self, Region};
use crate::kernel::{Tally, fill};
use crate::plan::Band;
use crate::zarr::PieceWriter;

/// A chunk on its way out.
struct Leaving<'a> {
    /// What is left of the last band, then the rows of this one.
    bytes: &'a mut [u8],
    writer: Option<PieceWriter<'a>>,
    tally: Tally,
    is_painted: bool,
    /// Until a band is painted, `bytes` is not touched, so that absent chunks cost no time.
    is_begun: bool,
}

impl Sweep<'_> {
    /// `region` is one chunk deep along the band's axis.
    pub fn bands(&self, crew: &mut Crew, unit: &Unit, region: &[Range<u64>], band: Band) -> Result<()> {
        let (size, piece) = (band.sheet_bytes() as usize, band.piece as usize);
        let mut buffer = crew.leader(|worker| std::mem::take(&mut worker.canvas));
        buffer.resize(unit.objects.len() * size)?;
        let mut chunks = Vec::new();
        for (object, bytes) in unit.objects.iter().zip(buffer.chunks_mut(size)) {
            let writer = self.piece_writer(object).ok_or_else(|| Error::data("these codecs take no pieces"))?;
            chunks.push(Mutex::new(Leaving {
                bytes,
                writer: Some(writer),
                tally: Tally::default(),
                is_painted: false,
                is_begun: false,
            }));
        }
        let (mut start, mut held) = (region[band.axis].start, 0);
        let last = start + self.pass.chunks[band.axis];
        while start < last {
            let end = band.end(start, held as u64).min(last);
            let len = held + ((end - start) * band.row) as usize;
            self.paint_band(crew, unit, &mut chunks, region, (band.axis, start..end), held..len)?;
            let ready = if end == last { len } else { len - len % piece };
            crew.each(chunks.len() as u64, self.run.monitor, |worker, n| {
                let chunk = &mut *chunks[n as usize].lock();
                self.send_pieces(worker, chunk, held..len, ready)?;
                let Some(writer) = chunk.writer.take_if(|_| end == last) else { return Ok(()) };
                self.finish_pieces(worker, &unit.objects[n as usize], writer, &[chunk.tally][..].into())
            })?;
            (start, held) = (end, len - ready);
        }
        drop(chunks);
        crew.leader(|worker| worker.canvas = buffer);
        Ok(())
    }

    /// Computes these rows of `region` into the `fresh` bytes of each chunk.
    fn paint_band(
        &self,
        crew: &mut Crew,
        unit: &Unit,
        chunks: &mut [Mutex<Leaving>],
        region: &[Range<u64>],
        (axis, rows): (usize, Range<u64>),
        fresh: Range<usize>,
    ) -> Result<()> {
        let (mut part, mut canvas) = (Region::from(region), Canvas::new(region, &self.pass.chunks));
        part[axis] = rows.start..rows.end.min(region[axis].end).max(rows.start);
        canvas.rows = Some((axis, rows));
        for (object, chunk) in unit.objects.iter().zip(chunks.iter_mut()) {
            canvas.add(&object.coords, Sheet::new([&mut chunk.get_mut().bytes[fresh.clone()]]));
        }
        if grid::volume(&part) > 0 {
            self.fill_canvas(crew, &canvas, &part)?;
        }
        let painted: Vec<_> = unit.objects.iter().map(|object| self.outcome(&canvas, &object.coords, &part)).collect();
        drop(canvas);
        for (chunk, (is_painted, tallies)) in chunks.iter_mut().map(Mutex::get_mut).zip(painted) {
            chunk.is_painted = is_painted;
            tallies.iter().for_each(|tally| chunk.tally.add(tally, 1));
        }
        Ok(())
    }

    /// Writes a chunk's first `ready` bytes, and moves the rest of the `fresh` ones to the front.
    fn send_pieces(&self, worker: &mut Worker, chunk: &mut Leaving, fresh: Range<usize>, ready: usize) -> Result<()> {
        let Some(writer) = &mut chunk.writer else { return Ok(()) };
        let unpainted = match (chunk.is_begun, chunk.is_painted) {
            (false, false) => {
                writer.skip(ready.div_ceil(writer.piece_len()));
                return Ok(());
            }
            (false, true) => 0..fresh.start,
            (true, false) => fresh.clone(),
            (true, true) => 0..0,
        };
        fill(&mut chunk.bytes[unpainted], &self.targets[0].0);
        chunk.is_begun = true;
        chunk.bytes[..ready]
            .chunks(writer.piece_len())
            .try_for_each(|piece| self.append_piece(worker, writer, piece))?;
        chunk.bytes.copy_within(ready..fresh.end, 0);
        writer.rest()
    }
}
