//! What a job is to store or print, before it is planned.

use crate::commit::Resize;
use crate::dataset::Dataset;
use crate::ops::Scan;
use crate::output::{Layout, Offsets};
use crate::plan::Extras;
use crate::report::SampleChannel;

pub(super) struct Contents {
    pub dataset: Dataset,
    pub layout: Layout,
    /// If the job appends: where the variables begin in the output's arrays, and how those grow.
    pub offsets: Offsets,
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
        let (layout, offsets, extras, channels, range_scans) = Default::default();
        Self { dataset, layout, offsets, resize: None, extras, channels, range_scans }
    }
}
