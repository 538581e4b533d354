//! Small arrays that a header gives or implies, such as a GeoTIFF's coordinates.

use std::sync::Arc;

use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::Buffer;

use super::InputFile;
use crate::dataset::Edges;
use crate::source::{ChunkLayout, ChunkSource, Medium, ReadCost};
use crate::store::Location;
use crate::zarr::ChunkReader;
use crate::zarr::format::ArrayMeta;

/// Makes the elements in C order, when they are wanted.
pub(crate) enum Inline {
    /// Makes the elements' little-endian bytes.
    Bytes(Box<dyn Fn() -> Vec<u8> + Send + Sync>),
    Strings(Vec<Vec<u8>>),
}

impl Inline {
    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        Self::Bytes(Box::new(move || bytes.clone()))
    }

    /// The array as a source of one chunk. `files` are the files that the values come from.
    pub fn source(self, location: Location, meta: Arc<ArrayMeta>, files: Vec<Arc<InputFile>>) -> Arc<dyn ChunkSource> {
        let chunks = Edges::regular_grid(&meta.shape);
        let layout = ChunkLayout {
            objects: chunks.clone(),
            chunks,
            order: (0..meta.shape.len()).collect(),
            ..ChunkLayout::of(&meta)
        };
        Arc::new(InlineSource { location, meta, files, layout, values: self })
    }
}

struct InlineSource {
    location: Location,
    meta: Arc<ArrayMeta>,
    files: Vec<Arc<InputFile>>,
    layout: ChunkLayout,
    values: Inline,
}

impl ChunkSource for InlineSource {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        ReadCost {
            medium: Medium::Cache,
            is_raw: true,
            decode_memory: self.layout.chunk_bytes(),
            cache_memory: 0,
            work: 1.0,
        }
    }

    fn fetch(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<bool> {
        Ok(true)
    }

    fn decode(&self, _: &[u64], _: &mut ChunkReader, out: &mut Buffer) -> Result<()> {
        let Inline::Bytes(make) = &self.values else { return Err(Error::data("this array holds strings")) };
        let bytes = make();
        out.resize(bytes.len())?;
        out.copy_from_slice(&bytes);
        Ok(())
    }

    fn read_strings(&self, _: &[u64], _: &mut ChunkReader) -> Result<Option<Vec<Vec<u8>>>> {
        let Inline::Strings(strings) = &self.values else { return Err(Error::data("this array holds no strings")) };
        Ok(Some(strings.clone()))
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        Some((&self.location, &self.meta))
    }

    fn files(&self) -> &[Arc<InputFile>] {
        &self.files
    }

    fn stores(&self) -> Vec<&Location> {
        Vec::new()
    }

    fn is_dense(&self) -> bool {
        true
    }
}
