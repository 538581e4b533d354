//! The flags that change a dataset, each as an operation on lazy datasets. Only coordinates are ever read here.

mod align;
pub(crate) mod append;
mod compute;
pub(crate) mod concat;
mod coordinates;
mod dimensions;
mod encode;
pub(crate) mod export;
mod metadata;
mod pyramid;
pub(crate) mod regrid;
mod scan;
mod selection;
pub(crate) mod shapes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use align::{Meeting, Mismatch, Placement, align};
pub(crate) use compute::image_or_arrays::ImageOrArrays;
pub(crate) use compute::{Compute, Each, PrintVariables};
pub(crate) use concat::input::recorded_labels;
pub(crate) use coordinates::compare::{Coordinate, agree};
pub(crate) use coordinates::labels::CoordinateLabels;
pub(crate) use coordinates::names::is_band;
pub(crate) use dimensions::name::NameDimensions;
pub(crate) use dimensions::rename::{Rename, RenameInputs};
pub(crate) use dimensions::transpose::Transpose;
pub(crate) use encode::decode::{is_marked, physical_values, without_default_fill};
pub(crate) use encode::{ApplyLostMasks, Encode, Pack, Rescale};
pub(crate) use metadata::command_line::CommandLine;
pub(crate) use metadata::declare_crs::DeclareCrs;
pub(crate) use metadata::in_nodata::InNodata;
pub(crate) use metadata::self_contained::{drop_dangling_names, make_self_contained};
pub(crate) use metadata::set_attributes::{History, SetAttribute};
pub(crate) use metadata::transforms::{CorrectTransforms, check_transforms};
pub(crate) use pyramid::{
    AsLabel, DescribeImage, DropLevels, LabelledImage, Levels, MissingAsBackground, Overviews, Pyramid, StoredPyramid,
    comparable, display_windows,
};
pub(crate) use scan::{Answers, Outcome, Scan, answers, observers};
pub(crate) use selection::by_label::ByLabel;
pub(crate) use selection::by_position::check_dimensions;
pub(crate) use selection::choose::Choose;
pub(crate) use selection::leave_out::LeaveOut;
pub(crate) use selection::sample::sample;
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::Dataset;
use crate::expr::Graph;
use crate::source::Sources;
use crate::source::regridded::Caches;

/// One step from a job's inputs to its result. After the last, one dataset is left.
pub(crate) trait Operation: Send + Sync {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome>;

    /// Removes the names from a pattern's `{var}` that the operation does not need. Their inputs are never opened.
    fn narrow_names(&self, _names: &mut BTreeSet<String>) -> Result<()> {
        Ok(())
    }

    /// Applies the operation to one of many inputs before they are joined, and so before they are compared.
    fn before_joining(&self, _context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        Ok(dataset)
    }

    /// Applies the operation to the attributes of a store that is appended to.
    fn set_attributes(&self, _context: &mut Context, _store: &mut Dataset) -> Result<()> {
        Ok(())
    }
}

/// An operation that describes the inputs, and would be untrue of them once they are on another grid.
pub(crate) struct BeforeRegridding(pub Box<dyn Operation>);

impl Operation for BeforeRegridding {
    fn apply(&self, _: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        Ok(Outcome::Ready(datasets))
    }

    fn before_joining(&self, context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        applied(&*self.0, context, dataset)
    }
}

/// Applies an operation that needs no scan to one dataset.
pub(crate) fn applied(operation: &dyn Operation, context: &mut Context, dataset: Dataset) -> Result<Dataset> {
    match operation.apply(context, vec![dataset])? {
        Outcome::Ready(mut datasets) if datasets.len() == 1 => Ok(datasets.remove(0)),
        _ => Err(Error::usage("the result cannot be arranged without reading its values")),
    }
}

/// Applies each operation to the result of the one before, or to its draft, and stops if there is neither.
pub(crate) fn apply_all(
    operations: &[Box<dyn Operation>],
    context: &mut Context,
    mut datasets: Vec<Dataset>,
) -> Result<Outcome> {
    let mut needed = Vec::new();
    for operation in operations {
        datasets = match operation.apply(context, datasets)? {
            Outcome::Ready(datasets) => datasets,
            Outcome::Needs { scans, draft } => {
                needed.extend(scans);
                let Some(draft) = draft else { return Ok(Outcome::Needs { scans: needed, draft: None }) };
                draft
            }
        };
    }
    Ok(if needed.is_empty() {
        Outcome::Ready(datasets)
    } else {
        Outcome::Needs { scans: needed, draft: Some(datasets) }
    })
}

/// What the datasets of one job share.
#[derive(Default)]
pub(crate) struct Context {
    pub graph: Graph,
    pub sources: Sources,
    pub warnings: BTreeSet<String>,
    /// True if the result will take the packing of a store that exists, so that none is to be chosen for it.
    pub is_appending: bool,
    pub growth: append::Growth,
    pub scans: scan::Scans,
    pub features: shapes::NamedFeatures,
    /// The most bytes that planning has held at once in coordinates that it has freed since.
    pub planning_memory: u64,
    /// True if the computed variables share no operands worth one pass, as under `--each`.
    pub computes_apart: bool,
    /// The image being labelled, if the result is to be a label image.
    pub labelled: Option<LabelledImage>,
    /// True while the results are to become label images beside their images.
    pub makes_labels: bool,
    pub attribute_pool: crate::zarr::AttributePool,
    /// The files of the input that take another path in the output.
    pub renamed_files: HashMap<String, String>,
    /// The method that made each new level of a pyramid, by its path.
    pub methods: HashMap<String, String>,
    /// The methods that move each variable to another grid, by its name.
    pub resampling: BTreeMap<String, String>,
    /// What the sources on a new grid keep between tiles. It gets the memory that the passes leave.
    pub caches: Option<Arc<Caches>>,
    /// The range of each channel that `--rescale` has mapped from, by the path of the image.
    pub rescaled: HashMap<String, Vec<(f64, f64)>>,
}

impl Context {
    pub fn record_planning_memory(&mut self, bytes: u64) {
        self.planning_memory = self.planning_memory.max(bytes);
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.insert(warning);
    }
}
