//! The labels along a dimension.

use std::sync::Arc;

use zarr_convert_kernels::error::Result;

use crate::dataset::{AxisKind, Dataset, Dimension, VariablePath};
use crate::source::{Column, Sources};

/// Whether a dimension runs over bands or channels, by its kind or its name.
pub(crate) fn is_band(dim: &Dimension) -> bool {
    let name = dim.name.as_deref().unwrap_or("").to_lowercase();
    dim.axis.kind == AxisKind::Channel || name == "c" || name.contains("band") || name.contains("channel")
}

/// Channel names, or the strings of the coordinate. Empty if there are neither. `dim` is of the variable at `path`.
pub(crate) fn names(
    sources: &Sources,
    dataset: &Dataset,
    path: &VariablePath,
    dim: &Dimension,
) -> Result<Arc<[String]>> {
    if dim.axis.kind == AxisKind::Channel {
        return Ok(dim.axis.labels.clone());
    }
    let Some(coordinate) = dataset.coordinate(path, dim)?.filter(|coordinate| coordinate.cf.is_none()) else {
        return Ok(Arc::default());
    };
    let column = Column::read(sources, coordinate)?;
    Ok((0..column.len()).map(|i| column.text(i)).collect::<Option<_>>().unwrap_or_default())
}

/// The labels that [`names`] finds, or the whole numbers that label bands.
pub(crate) fn labels(
    sources: &Sources,
    dataset: &Dataset,
    path: &VariablePath,
    dim: &Dimension,
) -> Result<Arc<[String]>> {
    let is_numbered = is_band(dim) && dim.axis.kind != AxisKind::Channel;
    let Some(coordinate) = dataset.coordinate(path, dim)?.filter(|coordinate| is_numbered && coordinate.cf.is_some())
    else {
        return names(sources, dataset, path, dim);
    };
    let column = Column::read(sources, coordinate)?;
    let whole = |i| Some(column.number(i)?.whole()?.to_string());
    Ok((0..column.len()).map(whole).collect::<Option<_>>().unwrap_or_default())
}
