//! The flags that say how values are stored.

use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::Dataset;
use crate::ops::check_dimensions;
use crate::zarr::format::Format;

#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub chunks: Option<Sizing>,
    pub shards: Option<Sizing>,
    pub codec: Option<String>,
    pub format: Option<Format>,
    pub fill: Option<Number>,
}

impl Layout {
    pub(super) fn sizings(&self) -> impl Iterator<Item = (&'static str, &Sizing)> {
        [("--chunks", &self.chunks), ("--shards", &self.shards)]
            .into_iter()
            .filter_map(|(flag, sizing)| Some((flag, sizing.as_ref()?)))
    }

    /// Refuses chunks or shards that would apply to nothing, in a job's inputs or in its result.
    pub fn check(&self, inputs: &[Dataset], result: &Dataset, converts_group: bool) -> Result<()> {
        let datasets = &Vec::from_iter(inputs.iter().chain([result]));
        for (flag, sizing) in self.sizings() {
            if let Sizing::Named(named) = sizing {
                check_dimensions(flag, named.iter().map(|(name, _)| name.as_str()), datasets)?;
            }
        }
        if converts_group { self.check_positions(datasets) } else { Ok(()) }
    }

    /// Refuses extents by position that fit no data variable of these groups.
    pub(super) fn check_positions(&self, datasets: &[&Dataset]) -> Result<()> {
        for (flag, sizing) in self.sizings() {
            let Sizing::Extents(extents) = sizing else { continue };
            let (mut data, count) = (datasets.iter().flat_map(|dataset| dataset.data_variables()), extents.len());
            if extents != &[None] && !data.any(|(_, variable)| variable.dims.len() == count) {
                return Err(Error::usage(format!(
                    "{flag} has {count} extents, and no data variable has that many dimensions"
                )));
            }
        }
        Ok(())
    }
}

/// A chunk or shard shape as a flag gives it. An extent of `None` is the whole axis.
#[derive(Clone, Debug)]
pub(crate) enum Sizing {
    Extents(Vec<Option<u64>>),
    Named(Vec<(String, Option<u64>)>),
    Bytes(u64),
    /// No shards.
    None,
}

/// Formats a shape as a flag takes it.
pub(crate) fn listed(extents: &[u64]) -> String {
    extents.iter().map(u64::to_string).collect::<Vec<_>>().join(",")
}
