//! Checks that OME-TIFFs of one plane are appended at the times that they state.
//!
//! An image has only a time step, so the store records the stated time of its last plane.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::Dataset;
use crate::source::PlanePosition;

const RECORD: &str = "last_plane";

#[derive(Serialize, Deserialize)]
struct LastPlane {
    index: u64,
    seconds: f64,
    acquisition: Option<String>,
}

/// The stated times of the planes that one run joins.
pub(crate) struct PlaneTimes {
    first: PlanePosition,
    last: f64,
}

impl PlaneTimes {
    /// `None` unless all planes state a time and a step, and count from one origin.
    pub fn of<'a>(planes: impl Iterator<Item = Option<&'a PlanePosition>>) -> Option<Self> {
        let planes: Vec<_> = planes.collect::<Option<_>>()?;
        let first = *planes.iter().min_by(|one, other| one.at.total_cmp(&other.at))?;
        let last = planes.iter().map(|plane| plane.at).fold(first.at, f64::max);
        let is_one_series = first.step.is_some() && planes.iter().all(|plane| plane.origin == first.origin);
        is_one_series.then(|| Self { first: first.clone(), last })
    }

    /// Records the last of these planes as the last of a store of `len` planes.
    pub fn record(&self, store: &mut Dataset, len: u64) {
        let last =
            LastPlane { index: len.saturating_sub(1), seconds: self.last, acquisition: self.first.origin.clone() };
        if let Some(root) = store.groups.get_mut("") {
            Arc::make_mut(root).attributes.insert(RECORD.to_owned(), serde_json::json!(last));
        }
    }

    /// Refuses planes whose times do not put the first of them at `index` in the store.
    pub fn check(&self, store: &Dataset, index: u64) -> Result<()> {
        let record = store.groups.get("").and_then(|root| root.attributes.get(RECORD));
        let last = record.and_then(|record| LastPlane::deserialize(record).ok());
        let (Some(last), Some(step)) = (last, self.first.step) else { return Ok(()) };
        // Files that were each acquired alone all start at about 0, which says nothing of their order.
        let is_own_start = self.first.at < step / 2.0 && last.seconds < step / 2.0;
        let expected = last.seconds + (index as f64 - last.index as f64) * step;
        if last.acquisition != self.first.origin || is_own_start || (self.first.at - expected).abs() < step / 2.0 {
            return Ok(());
        }
        Err(Error::data(format!(
            "the plane has t = {} s, and the next one of {} belongs at {expected} s; append the planes in \
             order, each once, or join them with --concat t --allow-gaps",
            self.first.at, store.location
        )))
    }
}
