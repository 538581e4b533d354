//! New missing values for a store that has no marker: NaN among floats, and NetCDF's default fill among integers.

use std::sync::Arc;

use zarr_convert_kernels::dtype::{DType, Kind, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use crate::dataset::{Dataset, Markers, Variable, VariablePath};
use crate::expr::nodes;
use crate::job::OpenJob;
use crate::ops::concat::Axes;
use crate::ops::{StoredPyramid, is_marked};
use crate::plan::Measurement;
use crate::zarr::format::Format;

fn holds(open: &mut OpenJob, variable: &Variable, value: Scalar) -> Result<bool> {
    let (graph, shape) = (&mut open.context.graph, variable.shape());
    let stored = graph.add(variable.node.clone());
    let Some(is_value) = is_marked(graph, stored, &[value])?.filter(|_| !shape.contains(&0)) else { return Ok(false) };
    let flags = graph.convert(is_value, DType::Float32);
    let [_, greatest] = nodes::finite_range(graph, flags, &shape, None)?;
    let nodes = vec![graph.node(greatest).clone()];
    let found = open.measure(&[Measurement { subject: variable.subject.clone(), shape: Vec::new(), nodes }])?;
    Ok(found.iter().flatten().flatten().any(|greatest| greatest.number().to_f64() > 0.0))
}

fn declare_in(variable: &mut Arc<Variable>, marker: Scalar) {
    if let Some(cf) = &mut Arc::make_mut(variable).cf {
        cf.validity.markers = Markers::one(Some(marker));
    }
}

/// Gives the store's variables the markers that the result holds without declaring them, as a conversion would, and
/// returns them. Fails where readers of the store would not all take such a marker for missing.
pub(super) fn declare(
    open: &mut OpenJob,
    store: &mut Dataset,
    result: &Dataset,
    axes: &Axes,
) -> Result<Vec<(VariablePath, Scalar)>> {
    let (mut declared, derived) = (Vec::new(), StoredPyramid::derived(store, axes.dimension.as_deref()));
    for (path, new) in result.data_variables().filter(|(path, _)| !derived.contains_key(*path)) {
        let Some(old) = store.variables.get_mut(path).filter(|old| axes.axis_in(old).is_some()) else { continue };
        let (Some(own), Some(cf)) = (&new.cf, &old.cf) else { continue };
        if let Some(nan) = Scalar::nan(cf.dtype).filter(|_| cf.dtype.kind() == Kind::Float && cf.markers().is_empty()) {
            let mut has_missing = false;
            for &marker in own.markers().iter().chain(&own.validity.undeclared) {
                has_missing = has_missing || holds(open, new, marker)?;
            }
            if has_missing && old.encoding.format != Format::V3 {
                let why = format!("{} has missing values, and {} has no marker for them", new.subject, old.subject);
                return Err(Error::data(format!("{why}; convert the store first, with --nodata nan")));
            }
            if has_missing {
                declare_in(old, nan);
                declared.push((path.clone(), nan));
            }
            continue;
        }
        let is_unmarked = cf.dtype.kind() == Kind::Integer && cf.markers().is_empty();
        let Some(fill) = own.validity.undeclared.filter(|_| is_unmarked) else { continue };
        if !holds(open, new, fill)? {
            continue;
        }
        let is_fill = |marker: &Scalar| old.encoding.fill.as_deref() == Some(marker.bytes());
        let marker = Scalar::exact(cf.dtype, fill.number()).filter(is_fill);
        match marker.filter(|_| old.encoding.format == Format::V3 && old.encoding.element.dtype() == Some(cf.dtype)) {
            Some(marker) if !holds(open, old, marker)? => {
                declare_in(old, marker);
                declared.push((path.clone(), marker));
            }
            _ => {
                let why = format!("{} holds NetCDF's default fill {fill}, which means missing", new.subject);
                let advice = "convert the store first, with --nodata and a value that it does not hold";
                return Err(Error::data(format!("{why}, and {} has no marker for that; {advice}", old.subject)));
            }
        }
    }
    for (path, above) in derived {
        if let Some(&(_, marker)) = declared.iter().find(|(own, _)| *own == above) {
            declare_in(&mut store.variables[&path], marker);
            declared.push((path, marker));
        }
    }
    Ok(declared)
}
