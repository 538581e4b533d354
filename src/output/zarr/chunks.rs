//! An output's chunks and shards: its variable's own, unless a flag changes them.

use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::Dimension;
use crate::output::{Layout, Sizing, listed};
use crate::region::{multiples, product, resized};
use crate::zarr::format::Format;

pub(in crate::output) struct ChunkRequest<'a> {
    pub flags: &'a Layout,
    pub dims: &'a [Dimension],
    pub item: u64,
    pub format: Format,
    /// False for a coordinate or other array that is not data. Sizes in bytes, and extents by position, are meant for
    /// data and not for its coordinates.
    pub is_data: bool,
    /// True for a member of a group. In a group, extents by position pass over arrays of another rank.
    pub in_group: bool,
}

impl ChunkRequest<'_> {
    /// For each axis, `None` if the flag leaves it alone, or the extent, where `None` is the whole axis.
    fn extents(&self, flag: &str, sizing: &Sizing) -> Result<Option<Vec<Option<Option<u64>>>>> {
        let rank = self.dims.len();
        Ok(match sizing {
            Sizing::Extents(extents) if extents == &[None] && self.is_data => Some(vec![Some(None); rank]),
            Sizing::Extents(extents) if extents.len() == rank && (self.is_data || rank > 1) => {
                Some(extents.iter().copied().map(Some).collect())
            }
            Sizing::Extents(extents) if !self.in_group => {
                let hint = if extents.len() == 1 { "; a size needs a unit, as in 8MiB" } else { "" };
                return Err(Error::usage(format!("{flag} has {} extents for {rank} dimensions{hint}", extents.len())));
            }
            Sizing::Named(named) => {
                let find = |dim: &Dimension| {
                    named.iter().find(|(name, _)| Some(name) == dim.name.as_ref()).map(|(_, extent)| *extent)
                };
                Some(self.dims.iter().map(find).collect()).filter(|found: &Vec<_>| found.iter().any(Option::is_some))
            }
            _ => None,
        })
    }

    /// The chunks and shards. `is_sharded` says whether the variable's own encoding has shards.
    pub fn resolve(&self, is_sharded: bool) -> Result<(Vec<u64>, Option<Vec<u64>>)> {
        let mut chunks: Vec<u64> = self.dims.iter().map(|dim| dim.chunk).collect();
        let inherited = is_sharded.then(|| Vec::from_iter(self.dims.iter().map(|dim| dim.object)));
        let shape: Vec<u64> = self.dims.iter().map(|dim| dim.len.max(1)).collect();
        match &self.flags.chunks {
            Some(Sizing::Bytes(bytes)) if self.is_data => chunks = resized(&chunks, &shape, self.item, *bytes),
            Some(sizing) => {
                for (axis, extent) in self.extents("--chunks", sizing)?.into_iter().flatten().enumerate() {
                    chunks[axis] = extent.map_or(chunks[axis], |extent| extent.unwrap_or(shape[axis]));
                }
            }
            None => {}
        }
        let rounded = |extents: &[u64]| -> Vec<u64> {
            extents.iter().zip(&chunks).map(|(extent, &chunk)| extent.next_multiple_of(chunk)).collect()
        };
        let mut shards = inherited.map(|shards| rounded(&shards));
        match &self.flags.shards {
            None | Some(Sizing::None) if self.format == Format::V2 => shards = None,
            Some(_) if self.format == Format::V2 => {
                return Err(Error::usage("Zarr v2 has no shards; add --zarr-format 3"));
            }
            Some(Sizing::None) => shards = None,
            Some(Sizing::Bytes(bytes)) if self.is_data => {
                let counts: Vec<u64> = shape.iter().zip(&chunks).map(|(len, chunk)| len.div_ceil(*chunk)).collect();
                let times =
                    multiples(&counts, bytes / product(chunks.iter().copied()).saturating_mul(self.item).max(1));
                shards = Some(chunks.iter().zip(times).map(|(chunk, times)| chunk * times).collect());
            }
            Some(sizing) => {
                if let Some(extents) = self.extents("--shards", sizing)? {
                    let (kept, whole) = (shards.unwrap_or_else(|| chunks.clone()), rounded(&shape));
                    let extent = |axis: usize| extents[axis].map_or(kept[axis], |extent| extent.unwrap_or(whole[axis]));
                    let asked: Vec<u64> = (0..shape.len()).map(extent).collect();
                    if self.is_data && asked != rounded(&asked) {
                        let why = format!("the shards {asked:?} are not a multiple of the chunks {chunks:?}");
                        return Err(Error::usage(format!("{why}; --shards {} would be", listed(&rounded(&asked)))));
                    }
                    shards = Some(rounded(&asked));
                }
            }
            None => {}
        }
        Ok((chunks, shards.filter(|shards| !shards.is_empty())))
    }
}
