//! `--like`, `--to-crs`, `--resolution`, `--bounds`, `--resample` and `--mosaic`: puts each input on one grid as it is
//! opened, so that all later steps see maps that line up.

mod assemble;
mod clip;
mod coding;
mod inputs;
mod lattice;
mod layers;
pub(super) mod locate;
mod mosaic;
pub(super) mod plane;
mod survey;
mod target;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use zarr_convert_kernels::dtype::{DType, Number};
use zarr_convert_kernels::error::{Error, Result};

pub(super) use self::assemble::{drop_old_grid, is_gone};
use self::clip::Clip;
pub(crate) use self::inputs::Inputs;
pub(super) use self::inputs::OpenInput;
pub(crate) use self::mosaic::graft;
pub(super) use self::mosaic::moved_maps;
pub(crate) use self::survey::Survey;
use self::target::Target;
use super::Context;
use crate::dataset::Dataset;
use crate::regrid::Method;
use crate::shapes::Features;
use crate::source::regridded::{Caches, Merge};

/// The caches take no more than this for the sake of many variables or times, and the weights no more than that.
const SHARED_CHUNK_BYTES: u64 = 256 << 20;
const MOST_CHUNK_BYTES: u64 = 2 << 30;
const MOST_WEIGHT_BYTES: u64 = 2 << 30;
/// The memory that is kept for each variable of each input of a mosaic.
const LAYER_BYTES: u64 = 3 << 10;

/// What the flags ask for.
#[derive(Clone, Default)]
pub(crate) struct Regrid {
    pub like: Option<PathBuf>,
    /// The WKT of `--to-crs`.
    pub crs: Option<String>,
    /// The width and the height of a pixel.
    pub resolution: Option<[f64; 2]>,
    /// West, south, east and north.
    pub bounds: Option<[f64; 4]>,
    pub method: Option<Method>,
    pub merge: Option<Merge>,
    pub clip: Option<Arc<Features>>,
    /// True if operands that are not maps, or are on one grid already, are left to the expression.
    pub is_optional: bool,
    /// Set if new values are not to be rounded to their variable's type, to the least type that they get.
    pub floats: Option<DType>,
    /// True if that holds for packed variables in any case.
    pub unpacks: bool,
    pub nodata: Option<Number>,
    /// `--exact` or `--rounding`, which the rounding of new values would not obey.
    pub strict_flag: Option<&'static str>,
    /// True if `--dtype` names integers, to which the result is cast later.
    pub casts_to_integers: bool,
}

impl Regrid {
    pub fn amends_grid(&self) -> bool {
        self.crs.is_some() || self.resolution.is_some() || self.bounds.is_some()
    }

    /// Whether the new grid, or the merging, depends on all the inputs.
    pub fn needs_survey(&self) -> bool {
        self.merge.is_some() || (self.like.is_none() && (self.resolution.is_none() || self.bounds.is_none()))
    }
}

/// The regridding of one job.
pub(crate) struct Regridder {
    flags: Regrid,
    inputs: Arc<Inputs>,
    target: Target,
    clip: Option<Clip>,
    caches: Arc<Caches>,
    /// The numbers of inputs, and of the datasets that they become.
    input_count: u64,
    dataset_count: u64,
    /// The methods that each variable has got, by its name.
    methods: Mutex<BTreeMap<String, BTreeSet<Method>>>,
    has_maps: AtomicBool,
    has_overlap: AtomicBool,
}

impl Regridder {
    /// `like` is the open input of `--like`.
    pub fn new(
        flags: Regrid,
        inputs: Arc<Inputs>,
        (survey, like): (&Survey, Option<(Context, Dataset)>),
        [input_count, dataset_count]: [u64; 2],
    ) -> Result<Self> {
        let target = Target::choose(&flags, &inputs, survey, like)?;
        let names_grid = flags.like.is_some() || flags.amends_grid() || flags.method.is_some() || flags.merge.is_some();
        if !names_grid && survey.grids.len() > 1 {
            return Err(Error::usage(
                "--clip: the maps lie on several grids; choose with --var, or add --resample to put them on one",
            ));
        }
        let clip = flags.clip.as_ref().map(|features| Clip::new(features, &target.grid)).transpose()?;
        let (caches, methods, has_maps, has_overlap) = Default::default();
        Ok(Self { flags, inputs, target, clip, caches, input_count, dataset_count, methods, has_maps, has_overlap })
    }

    /// The inputs at `paths` as one dataset on the new grid. `name` is what a pattern calls its variable.
    pub fn open(&self, paths: &[PathBuf], name: Option<&str>) -> Result<(Context, Dataset)> {
        assemble::assemble(self, mosaic::gather(self, paths)?, name)
    }

    /// Cuts a dataset on the new grid to the box of `--clip`.
    pub fn crop(&self, context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        match &self.clip {
            Some(clip) => clip.crop(context, dataset, &self.target),
            None => Ok(dataset),
        }
    }

    /// Tells the caches what the variables of one dataset could use, and what is held for them.
    fn record_memory(&self, chunk_bytes: &[u64], weight_bytes: u64, layers_of_each: u64) {
        let (largest, all) = (chunk_bytes.iter().copied().max().unwrap_or(0), chunk_bytes.iter().sum::<u64>());
        let shared = all.saturating_mul(self.dataset_count).min(SHARED_CHUNK_BYTES);
        self.caches.want(largest.min(MOST_CHUNK_BYTES).max(shared), weight_bytes.min(MOST_WEIGHT_BYTES));
        let layers = LAYER_BYTES * self.input_count * layers_of_each;
        let fixed = self.inputs.memory(self.input_count)
            + self.target.grid.memory()
            + layers
            + self.flags.clip.as_ref().map_or(0, |own| own.memory());
        self.caches.set_fixed_memory(fixed.max(self.caches.fixed_memory()));
    }

    /// Checks that the flags had something to do, once all inputs are open, and hands the job what they share.
    pub fn finish(&self, context: &mut Context) -> Result<()> {
        context.warnings.extend(self.flags.clip.iter().filter_map(|features| features.warning.clone()));
        if !self.has_maps.load(Relaxed) {
            return Err(Error::usage(locate::NO_MAP));
        }
        if !self.has_overlap.load(Relaxed) {
            let (space, unit) = (&self.target.grid.space, self.target.grid.space.unit_name());
            return Err(Error::usage(format!("no input reaches the new grid, which is in {space}, in {unit}")));
        }
        let names = |methods: &BTreeSet<Method>| Vec::from_iter(methods.iter().map(|own| own.name())).join(" and ");
        context.resampling = self.methods.lock().iter().map(|(name, methods)| (name.clone(), names(methods))).collect();
        context.caches = Some(self.caches.clone());
        Ok(())
    }
}
