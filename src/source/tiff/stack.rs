//! Pages of one format as one array.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};

use super::decode::{self, Unpacking};
use super::page::{BlockRanges, Compression, PageFormat};
use crate::region::{self, Coords};
use crate::source::file::{ChunkLocator, Extent, FileArray, InputFile, Manifest};
use crate::zarr::format::NumpyType;

pub(super) struct Page {
    /// An index into the stack's files.
    pub file: u32,
    pub blocks: BlockRanges,
}

pub(super) struct Stack {
    pub files: Vec<Arc<InputFile>>,
    pub format: PageFormat,
    pub shape: Vec<u64>,
    /// The axis of the rows. The columns run along the next axis.
    pub row_axis: usize,
    /// The axis along which each page has `format.samples` positions.
    pub sample_axis: Option<usize>,
    /// The pages, in C order over the axes that are not rows or columns. `None` is a page that was never written.
    pub pages: Vec<Option<Page>>,
}

impl Stack {
    /// Puts the axes of a page after `leading`, as tifffile does.
    pub fn arrange(&mut self, mut leading: Vec<u64>) {
        let PageFormat { shape, depth, samples, is_planar, .. } = self.format;
        let planar_axis = leading.len();
        leading.extend(is_planar.then_some(samples));
        leading.extend(self.format.is_volume().then_some(depth[0]));
        self.row_axis = leading.len();
        self.sample_axis = (samples > 1).then_some(if is_planar { planar_axis } else { self.row_axis + 2 });
        self.shape = leading.into_iter().chain(shape).chain((samples > 1 && !is_planar).then_some(samples)).collect();
    }

    /// The axis along which the planes of a volume run.
    pub fn depth_axis(&self) -> Option<usize> {
        self.format.is_volume().then(|| self.row_axis - 1)
    }

    /// The number of axes that come before those of a page, in the order of `arrange`.
    pub fn page_axes(&self) -> usize {
        self.row_axis - usize::from(self.format.is_planar) - usize::from(self.format.is_volume())
    }

    /// Adds the pages that follow the first with no directory of their own, as in ImageJ's files past 4 GiB.
    pub fn extend_contiguous(&mut self, count: u64) -> Result<()> {
        let (format, short) = (&self.format, || Error::data(format!("it describes {count} images, and holds fewer")));
        let [Some(Page { file, blocks })] = &self.pages[..] else {
            return if (self.pages.len() as u64) < count { Err(short()) } else { Ok(()) };
        };
        let is_one_piece = || blocks.is_sorted_by(|(start, len), (next, _)| start.checked_add(*len) == Some(*next));
        if count > 1 && (format.compression != Compression::None || format.is_tiled || !is_one_piece()) {
            return Err(short());
        }
        let bytes = region::product([format.row_bytes(), format.shape[0], format.depth[0], format.block_counts()[0]]);
        if count > 1 {
            self.files[*file as usize].check(blocks[0].0, bytes.saturating_mul(count))?;
        }
        let page = |n| {
            Some(Page {
                file: *file,
                blocks: blocks.iter().map(|&(start, len)| (start.saturating_add(n * bytes), len)).collect(),
            })
        };
        self.pages = (0..count).map(page).collect();
        Ok(())
    }

    fn table(&self, chunks: &[u64]) -> Result<Vec<(u64, Extent)>> {
        let (format, row_axis) = (&self.format, self.row_axis);
        let (counts, rows) = (format.block_counts(), chunks[row_axis]);
        let all = region::covering(&region::whole(&self.shape), chunks);
        let mut pages = region::whole(&self.shape);
        (pages[row_axis], pages[row_axis + 1]) = (0..1, 0..1);
        if let Some(axis) = self.depth_axis() {
            pages[axis] = 0..1;
        }
        if let Some(axis) = self.sample_axis {
            pages[axis].end /= format.samples;
        }
        let chunk_bytes = region::product([format.depth[1], rows, format.row_bytes()]);
        let mut table = Vec::new();
        for (page_at, page) in region::positions(&pages).zip(&self.pages) {
            let Some(Page { file, blocks }) = page else { continue };
            // GDAL gives a length of 0 to a block that it never wrote.
            for (block_at, &(start, len)) in
                region::positions(&region::whole(&counts)).zip(blocks).filter(|(_, (_, len))| *len > 0)
            {
                let first_row = block_at[2] * format.block[0];
                for row in (first_row..format.shape[0].min(first_row + format.block[0])).step_by(rows as usize) {
                    let mut at: Coords = page_at.clone();
                    (at[row_axis], at[row_axis + 1]) = (row / rows, block_at[3]);
                    if let Some(axis) = self.depth_axis() {
                        at[axis] = block_at[1];
                    }
                    if let Some(axis) = self.sample_axis {
                        at[axis] = at[axis] * counts[0] + block_at[0];
                    }
                    let skipped = (row - first_row).saturating_mul(format.row_bytes());
                    let len = match format.compression {
                        Compression::None => len.saturating_sub(skipped).min(chunk_bytes),
                        _ => len,
                    };
                    let extent = Extent { file: *file, start: start.saturating_add(skipped), len, skipped_filters: 0 };
                    self.files[*file as usize].check(extent.start, len)?;
                    table.push((region::ordinal(&all, &at), extent));
                }
            }
        }
        Ok(table)
    }

    pub fn array(self, unpacking: Option<Unpacking>) -> Result<FileArray> {
        let (format, row_axis, sample_axis) = (self.format.clone(), self.row_axis, self.sample_axis);
        let (mut chunks, mut order) = (vec![1; self.shape.len()], region::c_order(self.shape.len()));
        (chunks[row_axis], chunks[row_axis + 1]) = (format.chunk_rows(), format.block[1]);
        if let Some(axis) = self.depth_axis() {
            chunks[axis] = format.depth[1];
        }
        if let Some(axis) = sample_axis {
            chunks[axis] = format.samples_in_block();
            order.remove(axis);
            order.insert(if chunks[axis] > 1 { order.len() } else { 0 }, axis);
        }
        let stored = match &unpacking {
            Some(unpacking) => NumpyType::parse(&format!("<f{}", unpacking.dtype().size()).into())?,
            None => format.stored.clone(),
        };
        // The table is in the header, so a file that is cut short is found out at once.
        let table = parking_lot::Mutex::new(self.table(&chunks)?);
        Ok(FileArray::new(Manifest {
            files: self.files,
            stored,
            shape: self.shape,
            chunks,
            order,
            is_chunked: format.is_tiled || format.compression != Compression::None,
            index: ChunkLocator::lazy(move || Ok(std::mem::take(&mut *table.lock()))),
            decoder: Box::new(decode::BlockDecoder { format, row_axis, sample_axis, unpacking }),
        }))
    }
}
