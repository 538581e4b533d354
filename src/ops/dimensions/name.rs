//! `--dims`: names the dimensions of arrays that have no names.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use zarr_convert_kernels::error::{Error, Result};

use crate::conventions::{bands, geo};
use crate::dataset::{AxisKind, Dataset, Dimension, Variable};
use crate::ops::{Context, Operation, Outcome};

pub(crate) struct NameDimensions {
    names: Vec<String>,
    /// Whether the names have fitted any array so far.
    is_used: AtomicBool,
}

impl NameDimensions {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, is_used: AtomicBool::new(false) }
    }
}

impl Operation for NameDimensions {
    fn before_joining(&self, _: &mut Context, mut dataset: Dataset) -> Result<Dataset> {
        let names = || self.names.iter().map(String::as_str);
        let is_plain_file = dataset.file_format.is_some() && dataset.groups.is_empty() && dataset.variables.len() == 1;
        for variable in dataset.variables.values_mut() {
            // A TIFF's reader names the axes of a picture only to show where its colours are.
            let is_picture = is_plain_file && bands::has_colours(variable);
            let agrees =
                |(dim, name): (&Dimension, &str)| is_picture || dim.name.as_deref().is_none_or(|own| own == name);
            if variable.dims.len() == self.names.len() && variable.dims.iter().zip(names()).all(agrees) {
                name(Arc::make_mut(variable), names());
                self.is_used.store(true, Relaxed);
            }
        }
        Ok(dataset)
    }

    fn apply(&self, context: &mut Context, datasets: Vec<Dataset>) -> Result<Outcome> {
        let datasets: Vec<_> =
            datasets.into_iter().map(|dataset| self.before_joining(context, dataset)).collect::<Result<_>>()?;
        let Some((_, array)) = datasets[0].data_variables().next().filter(|_| !self.is_used.load(Relaxed)) else {
            return Ok(Outcome::Ready(datasets));
        };
        let why = match Vec::from_iter(array.dimension_names()) {
            own if own.is_empty() => {
                format!("has {} dimensions, and {} names are given", array.dims.len(), self.names.len())
            }
            own => format!("has the dimensions {own:?} already; --rename OLD=NEW changes a name"),
        };
        Err(Error::usage(format!("--dims: {} {why}", array.subject)))
    }
}

fn name<'a>(variable: &mut Variable, names: impl Iterator<Item = &'a str>) {
    for (dim, name) in variable.dims.iter_mut().zip(names) {
        dim.name = Some(name.to_owned());
    }
    // Without names, the last two dimensions were taken for the map.
    if geo::named_plane(&variable.dims).is_some() {
        variable
            .dims
            .iter_mut()
            .filter(|dim| dim.axis.kind != AxisKind::Channel)
            .for_each(|dim| dim.axis.kind = AxisKind::Other);
        geo::mark_plane(variable);
    }
    if variable.encoding.dimensions.is_none() {
        Arc::make_mut(&mut variable.encoding).dimensions = Some(vec![None; variable.dims.len()]);
    }
}
