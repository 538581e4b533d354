//! HDF5's filters, undone from the last to the first.

use std::sync::{Arc, LazyLock};

use hdf5_reader::messages::filter_pipeline::FilterDescription;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{Datatype, FilterRegistry};
use serde_json::{Value, json};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::{Isa, shuffle};

use super::dataset::DatasetHeader;
use super::padding::Padding;
use super::{OpenHdf5, library_error};
use crate::source::file::{Decoder, Extent, Workspace};
use crate::zarr::format::{Coder, Compressor, NumpyType};

#[derive(Clone, Copy, PartialEq)]
enum FilterAction {
    Compressor(Compressor),
    Shuffle,
    Lzf,
    Bitshuffle,
    /// A filter that `hdf5_reader` undoes.
    Library,
}

/// The supported filters, by their registered numbers.
const KNOWN: [(u16, &str, FilterAction); 12] = [
    (1, "zlib", FilterAction::Compressor(Compressor::Zlib)),
    (2, "shuffle", FilterAction::Shuffle),
    (3, "fletcher32", FilterAction::Library),
    (4, "szip", FilterAction::Library),
    (5, "nbit", FilterAction::Library),
    (6, "scaleoffset", FilterAction::Library),
    (307, "bz2", FilterAction::Compressor(Compressor::Bz2)),
    (32000, "lzf", FilterAction::Lzf),
    (32001, "blosc", FilterAction::Compressor(Compressor::Blosc)),
    (32008, "bitshuffle", FilterAction::Bitshuffle),
    (32015, "zstd", FilterAction::Compressor(Compressor::Zstd)),
    (32004, "lz4", FilterAction::Compressor(Compressor::Hdf5Lz4)),
];
const BLOSC_COMPRESSORS: [&str; 6] = ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"];
pub(super) static LIBRARY: LazyLock<FilterRegistry> = LazyLock::new(FilterRegistry::new);

struct Hdf5Filter {
    description: FilterDescription,
    name: &'static str,
    step: FilterAction,
}

pub(super) struct Filters {
    filters: Vec<Hdf5Filter>,
    stored: NumpyType,
    padding: Padding,
    /// False for a dataset in one piece, whose last slab may be short.
    is_chunked: bool,
    /// The file, if the elements refer to strings in its heap.
    strings: Option<Arc<OpenHdf5>>,
}

impl Filters {
    pub fn new(
        dataset: &DatasetHeader,
        datatype: &Datatype,
        stored: NumpyType,
        strings: Option<Arc<OpenHdf5>>,
    ) -> Result<Self> {
        let filter = |description: FilterDescription| match KNOWN.iter().find(|(id, ..)| *id == description.id) {
            Some(&(_, name, step)) => Ok(Hdf5Filter { description, name, step }),
            None => Err(Error::data(format!(
                "its filter {} {:?} is not supported",
                description.id,
                description.name.unwrap_or_default()
            ))),
        };
        Ok(Self {
            filters: dataset.filters.iter().cloned().map(filter).collect::<Result<_>>()?,
            stored,
            padding: Padding::of(datatype),
            is_chunked: matches!(dataset.layout, DataLayout::Chunked { .. }),
            strings,
        })
    }

    /// Gives stored elements Zarr's byte order and padding.
    pub fn normalize(&self, elements: &mut [u8]) {
        self.stored.to_little_endian(elements);
        self.padding.clear(elements, self.item());
    }

    fn item(&self) -> usize {
        self.stored.element.size().unwrap_or(1)
    }

    pub fn text(&self, reference: &[u8]) -> Result<Vec<u8>> {
        let Some(file) = &self.strings else { return Ok(Vec::new()) };
        let text = file.text(reference).map_err(library_error)?;
        str::from_utf8(&text).map_err(|_| Error::data("one of its strings is not UTF-8"))?;
        Ok(text)
    }

    /// Undoes one filter, and returns the length written.
    fn undo(&self, filter: &Hdf5Filter, coder: &mut Coder, src: &[u8], dst: &mut [u8]) -> Result<usize> {
        let oversized = || Error::data("the chunk is oversized");
        let decoded = match filter.step {
            FilterAction::Compressor(compressor) => return coder.expand(compressor, src, dst),
            FilterAction::Shuffle => {
                let item = filter.description.client_data.first().map_or(self.item(), |&size| size as usize);
                if item == 0 {
                    return Err(Error::data("its elements have no size"));
                }
                shuffle::unshuffle(Isa::detect()?, item, src, dst.get_mut(..src.len()).ok_or_else(oversized)?);
                return Ok(src.len());
            }
            FilterAction::Bitshuffle => {
                return super::bitshuffle::decode(&filter.description.client_data, coder, src, dst);
            }
            FilterAction::Lzf => lzf::decompress(src, dst.len()).map_err(|error| Error::data(error.to_string()))?,
            FilterAction::Library => LIBRARY
                .apply_with_limit(&filter.description, src, self.item(), Some(dst.len()))
                .map_err(library_error)?,
        };
        dst.get_mut(..decoded.len()).ok_or_else(oversized)?.copy_from_slice(&decoded);
        Ok(decoded.len())
    }
}

impl Decoder for Filters {
    fn decode(&self, _: &[u64], extent: &Extent, encoded: &[u8], work: Workspace, out: &mut [u8]) -> Result<()> {
        let is_applied =
            |(place, _): &(usize, &Hdf5Filter)| extent.skipped_filters.checked_shr(*place as u32).unwrap_or(0) & 1 == 0;
        let mut applied = self.filters.iter().enumerate().filter(is_applied).map(|(_, filter)| filter);
        let Workspace { coder, spare: [mut held, mut next] } = work;
        let (first, mut held_len) = (applied.next(), None);
        for filter in applied.rev() {
            // A checksum or a compressor further in may have made the chunk a little longer.
            next.resize(out.len() + out.len() / 8 + 1024)?;
            held_len = Some(
                self.undo(filter, coder, held_len.map_or(encoded, |len| &held[..len]), next)
                    .map_err(|error| error.at(filter.name))?,
            );
            std::mem::swap(&mut held, &mut next);
        }
        let src = held_len.map_or(encoded, |len| &held[..len]);
        let len = match first {
            Some(filter) => self.undo(filter, coder, src, out).map_err(|error| error.at(filter.name))?,
            None => out.get_mut(..src.len()).map(|out| out.copy_from_slice(src)).map_or(0, |()| src.len()),
        };
        if len != out.len() && (self.is_chunked || first.is_some()) {
            return Err(Error::data(format!("the chunk does not hold {} bytes", out.len())));
        }
        self.normalize(out);
        Ok(())
    }

    fn is_verbatim(&self) -> bool {
        self.padding.is_empty()
    }

    fn memory(&self, chunk_bytes: u64) -> u64 {
        let allocates =
            self.filters.iter().any(|filter| matches!(filter.step, FilterAction::Library | FilterAction::Lzf));
        let buffers = self.filters.len().saturating_sub(1).min(2) as u64 + 2 * u64::from(allocates);
        chunk_bytes.saturating_add(chunk_bytes / 8).saturating_mul(buffers).saturating_add(1 << 20)
    }

    fn name(&self) -> String {
        if self.filters.is_empty() {
            "none".to_owned()
        } else {
            Vec::from_iter(self.filters.iter().map(|filter| filter.name)).join(" + ")
        }
    }

    fn as_codecs(&self) -> Result<Vec<Value>, String> {
        let codec = |(place, Hdf5Filter { description, name, .. }): (usize, &Hdf5Filter)| {
            let setting = |place: usize, usual: u32| description.client_data.get(place).copied().unwrap_or(usual);
            Ok(match *name {
                "zlib" | "zstd" | "bz2" => json!({"id": name, "level": setting(0, 1) as i32}),
                "shuffle" if place == 0 => json!({"id": name, "elementsize": setting(0, self.item() as u32)}),
                "shuffle" => return Err("they are shuffled after another filter".to_owned()),
                "fletcher32" => json!({"id": name}),
                "blosc" => {
                    let cname = BLOSC_COMPRESSORS.get(setting(6, 0) as usize);
                    json!({"id": name, "clevel": setting(4, 5), "shuffle": setting(5, 1), "cname": cname})
                }
                _ => return Err(format!("it lacks HDF5's filter {name}")),
            })
        };
        self.filters.iter().enumerate().map(codec).collect()
    }

    fn string(&self, reference: &[u8]) -> Result<Vec<u8>> {
        self.text(reference)
    }
}
