//! What a job is to store or print, before it is planned.

use crate::commit::Resize;
use crate::dataset::Dataset;
use crate::ops::Scan;
use crate::output::{Layout, WholeShapes};
use crate::plan::Extras;
use crate::report::SampleChannel;

pub(super) struct Contents {
    pub dataset: Dataset,
    pub layout: Layout,
    /// If the job appends: the shapes of the arrays that the variables are parts of, and how those change.
    pub shapes: WholeShapes,
    pub resize: Option<Resize>,
    pub extras: Extras,
    /// The channels of the preview, if it shows an image in colour.
    pub channels: Vec<SampleChannel>,
    /// The range scans that the dataset waits for. Empty unless it is a draft.
    pub range_scans: Vec<Scan>,
}

impl Contents {
    /// A dataset in its own layout, with nothing beside it.
    pub fn plain(dataset: Dataset) -> Self {
        let (layout, shapes, extras, channels, range_scans) = Default::default();
        Self { dataset, layout, shapes, resize: None, extras, channels, range_scans }
    }
}
