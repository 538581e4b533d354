//! A variable of one input, or the mosaic of many, on another grid. Each chunk is a tile, which is computed as it is
//! read, from only the inputs under it.

mod caches;
mod index;
mod layer;
mod sizes;
mod tile;

use std::sync::{Arc, OnceLock};

use roaring::RoaringTreemap;
use zarr_convert_kernels::dtype::Scalar;
use zarr_convert_kernels::error::Result;
use zarr_convert_kernels::kernel::resample::Quantiser;
use zarr_convert_kernels::kernel::{Buffer, Isa};

pub(crate) use self::caches::Caches;
use self::index::LayerIndex;
pub(crate) use self::layer::{Layer, Load, Values};
pub(crate) use self::sizes::InputCost;
pub(crate) use super::concatenated::{MOST_OPEN, OPEN_BYTES};
use super::{ChunkLayout, ChunkSource, Drawing, InputFile, ReadCost};
use crate::dataset::Edges;
use crate::region::{self, Coords};
use crate::regrid::{PixelBox, PixelGrid, cells_of};
use crate::store::Location;
use crate::zarr::format::ArrayMeta;
use crate::zarr::{ChunkReader, Listing};

/// The tiles that have a layer are listed only if they are no more than this in all planes.
const MOST_LISTED: u64 = 1 << 24;

/// Which value a pixel gets where several layers have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Merge {
    First,
    Last,
    Mean,
    Median,
    Min,
    Max,
}

pub(crate) struct Recipe {
    pub target: Arc<PixelGrid>,
    /// The lengths of the other axes, which come before the rows and columns.
    pub planes: Vec<u64>,
    pub layers: Vec<Layer>,
    /// Boxes of the target outside which a layer has nothing, each with the number of its layer.
    pub footprints: Vec<(PixelBox, usize)>,
    pub merge: Merge,
    /// What stands for a missing value in the layers. Its type is the one that they are resampled in.
    pub gap: Scalar,
    /// What turns the results into stored values, unless they are those.
    pub quantiser: Option<Quantiser>,
    /// False if the stored values have no way to say that one is missing.
    pub allows_gaps: bool,
    pub inputs: InputCost,
    /// The polygons outside which no pixel has a value.
    pub clip: Option<Arc<Drawing>>,
}

/// What a regridded variable is made from, for the checks that tell whether it has changed.
#[derive(Default)]
pub(crate) struct Origins {
    pub files: Vec<Arc<InputFile>>,
    pub stores: Vec<Location>,
}

pub(crate) struct Regridded {
    recipe: Recipe,
    index: LayerIndex,
    layout: ChunkLayout,
    tile: Coords,
    cost: ReadCost,
    isa: Isa,
    caches: Arc<Caches>,
    /// `None` for a mosaic that only another regridded source reads.
    description: Option<(Location, Arc<ArrayMeta>, Arc<Origins>)>,
    listing: OnceLock<Option<Listing>>,
}

impl Regridded {
    pub fn new(mut recipe: Recipe, caches: Arc<Caches>) -> Result<Self> {
        let index = LayerIndex::new(std::mem::take(&mut recipe.footprints));
        let (tile, stored_gap) = (recipe.tile(index.depth()), recipe.quantiser.map_or(recipe.gap, |own| own.gap));
        let [columns, rows] = recipe.target.size;
        let layout = ChunkLayout {
            shape: recipe.planes.iter().copied().chain([rows, columns]).collect(),
            chunks: Edges::regular_grid(&tile),
            objects: Edges::regular_grid(&tile),
            order: region::c_order(tile.len()),
            fill: stored_gap.bytes().to_vec(),
            item: Some(stored_gap.dtype().size()),
        };
        let (cost, isa) = (recipe.read_cost(&tile, index.depth()), Isa::detect()?);
        Ok(Self { recipe, index, layout, tile, cost, isa, caches, description: None, listing: OnceLock::new() })
    }

    /// Makes the source an input, as a variable needs it to be.
    pub fn described(self, location: Location, meta: Arc<ArrayMeta>, origins: Arc<Origins>) -> Self {
        Self { description: Some((location, meta, origins)), ..self }
    }

    pub fn wanted_chunk_bytes(&self) -> u64 {
        self.recipe.wanted_chunk_bytes(&self.tile)
    }

    /// Whether a plane's weights serve several tiles.
    pub fn repeats_weights(&self) -> bool {
        self.recipe.planes.iter().zip(&self.tile).any(|(len, tile)| len > tile)
    }

    /// How the source is read as the input of another.
    pub fn input_cost(&self) -> InputCost {
        let item = self.layout.fill.len() as u64;
        InputCost { chunk: self.tile.clone(), chunk_bytes: self.layout.chunk_bytes(), item, read: self.cost }
    }

    /// The tiles that a layer reaches, if those are at most half of all.
    fn stored_tiles(&self) -> Option<Listing> {
        let (grid, rank) = (region::extents(&self.layout.object_grid()), self.tile.len());
        let (width, in_plane, mut plane) = (grid[rank - 1], grid[rank - 1] * grid[rank - 2], RoaringTreemap::new());
        for (footprint, _) in &self.index.footprints {
            let [columns, rows] = cells_of(footprint, [self.tile[rank - 1] as i64, self.tile[rank - 2] as i64]);
            for row in rows.map(|row| row as u64 * width) {
                plane.insert_range(row + columns.start as u64..row + columns.end as u64);
            }
        }
        let planes = region::product(grid[..rank - 2].iter().copied());
        let is_sparse = plane.len() * 2 <= in_plane && plane.len().saturating_mul(planes) <= MOST_LISTED;
        let objects = (0..planes).flat_map(|number| plane.iter().map(move |tile| number * in_plane + tile));
        (is_sparse && self.recipe.allows_gaps).then(|| Listing { objects: objects.collect(), files: Vec::new() })
    }
}

impl ChunkSource for Regridded {
    fn layout(&self) -> &ChunkLayout {
        &self.layout
    }

    fn read_cost(&self) -> ReadCost {
        self.cost
    }

    /// A tile takes many chunks of its inputs, so this decodes and computes too.
    fn fetch(&self, chunk: &[u64], reader: &mut ChunkReader, out: &mut Buffer) -> Result<bool> {
        self.caches.with_workspace(|workspace| tile::compute(self, chunk, workspace, reader, out))
    }

    fn decode(&self, _: &[u64], _: &mut ChunkReader, _: &mut Buffer) -> Result<()> {
        Ok(())
    }

    fn input(&self) -> Option<(&Location, &ArrayMeta)> {
        self.description.as_ref().map(|(location, meta, _)| (location, &**meta))
    }

    fn files(&self) -> &[Arc<InputFile>] {
        self.description.as_ref().map_or(&[], |(.., origins)| &origins.files)
    }

    fn stores(&self) -> Vec<&Location> {
        self.description.iter().flat_map(|(.., origins)| &origins.stores).collect()
    }

    fn list(&self, _wanted: u64) -> Result<()> {
        self.listing.get_or_init(|| self.stored_tiles());
        Ok(())
    }

    fn listing(&self) -> Option<&Listing> {
        self.listing.get()?.as_ref()
    }

    fn release(&self) {
        self.caches.release();
    }
}
