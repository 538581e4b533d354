//! The flags that change a dataset, each as an operation on lazy datasets. Only coordinates are ever read here.

mod align;
pub(crate) mod append;
mod compute;
pub(crate) mod concat;
mod coordinates;
mod dimensions;
mod encode;
mod metadata;
mod pyramid;
mod scan;
mod selection;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use align::{Meeting, Mismatch, Placement, align};
pub(crate) use compute::image_or_arrays::ImageOrArrays;
pub(crate) use compute::{Compute, Each};
pub(crate) use coordinates::compare::{Coordinate, agree};
pub(crate) use coordinates::labels::CoordinateLabels;
pub(crate) use coordinates::names::is_band;
pub(crate) use dimensions::name::NameDimensions;
pub(crate) use dimensions::rename::Rename;
pub(crate) use dimensions::transpose::Transpose;
pub(crate) use encode::decode::physical_values;
pub(crate) use encode::{Encode, Pack, Rescale};
pub(crate) use metadata::command_line::CommandLine;
pub(crate) use metadata::declare_crs::DeclareCrs;
pub(crate) use metadata::in_nodata::InNodata;
pub(crate) use metadata::set_attributes::{History, SetAttribute};
pub(crate) use pyramid::{DescribeImage, DropLevels, LabelledImage, Levels, Pyramid, display_windows};
pub(crate) use selection::by_label::ByLabel;
pub(crate) use selection::by_position::check_dimensions;
pub(crate) use selection::choose::Choose;
pub(crate) use selection::leave_out::LeaveOut;
pub(crate) use selection::sample::sample;
use zarr_convert_kernels::error::Result;

use crate::dataset::Dataset;
use crate::expr::{Graph, Node};
use crate::source::Sources;

/// One step from a job's inputs to its result. After the last, one dataset is left.
pub(crate) trait Operation: Send + Sync {
    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Vec<Dataset>>;

    /// Takes out of the names that a pattern's `{var}` gives those that it has no use for, whose inputs are never opened.
    fn narrow_names(&self, _names: &mut BTreeSet<String>) -> Result<()> {
        Ok(())
    }

    /// What it does to one of many inputs before they are joined, and so before they are compared.
    fn before_joining(&self, _context: &mut Context, dataset: Dataset) -> Result<Dataset> {
        Ok(dataset)
    }

    /// True if it only sets attributes, which a store that is appended to gets too.
    fn sets_attributes(&self) -> bool {
        false
    }
}

/// What the datasets of one job share.
#[derive(Default)]
pub(crate) struct Context {
    pub graph: Graph,
    pub sources: Sources,
    pub warnings: BTreeSet<String>,
    pub unmasking_causes: UnmaskingCauses,
    /// What operations need measured. Until it is, they use stand-ins, and the plan is provisional.
    pub range_scans: Vec<RangeScan>,
    /// The results of those scans. With them the operations are applied a second time.
    pub ranges: Option<Ranges>,
    /// True if the result will take the packing of a store that exists, so that none is to be chosen for it.
    pub is_appending: bool,
    pub scans: scan::labels::Scans,
    /// True if the computed variables share no operands worth one pass, as under `--each`.
    pub computes_apart: bool,
    /// Set if the result is to be a label image of this one.
    pub labelled: Option<LabelledImage>,
    /// The ranges that percentiles gave `--rescale`, by the path of the image.
    pub rescaled: Ranges,
}

impl Context {
    pub fn warn(&mut self, warning: String) {
        self.warnings.insert(warning);
    }
}

/// How missing values could become answers in the variables with each subject. The run finds out whether they do.
pub(crate) type UnmaskingCauses = HashMap<Arc<str>, BTreeSet<String>>;

/// The least and greatest finite value of each channel, by the key of the scan.
pub(crate) type Ranges = HashMap<String, Vec<(f64, f64)>>;

pub(crate) struct RangeScan {
    /// The path of the variable or image. The ranges of scans with one key are merged.
    pub key: String,
    /// What errors call it.
    pub subject: String,
    /// The least and the greatest value, as `float64`.
    pub ends: [Node; 2],
    /// Empty, or the number of channels.
    pub shape: Vec<u64>,
}
